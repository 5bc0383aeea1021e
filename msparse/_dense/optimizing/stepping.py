"""One step on one parameter: on all of it, or on the rows that its gradient stores."""

import math
from typing import Any

from msparse._base.arrays import Array, DType, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.descent import Moments
from msparse._base.dtypes import arithmetic_dtype, int64
from msparse._core.autograd.views import note_write
from msparse._core.backends import apart, contiguous_in, kernels_of
from msparse._core.handles import Dense, Sparse
from msparse._core.patterns.coordinates import group
from msparse._core.scoping import scoped
from msparse._dense.optimizing.rules import Rule


class State:
    """A parameter's moments.

    Until a dense gradient comes, their rows lie in the order in which they were first met. So the
    system provides memory only for the start of each, where scattered rows would touch every page.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.moments: dict[str, Array] = {}
        self.slots: Array | None = None  # where each row lies. Slot 0 stays zero, for those not met
        self.slots_used = 1

    def slots_of(self, rows: Array, row_count: int) -> Array:
        """Where these distinct rows lie in the moments."""
        kernels = kernels_of(rows)
        if not self.moments:
            self.slots = kernels.zeros((row_count,), position_dtype(row_count + 1))
        if self.slots is None:
            return rows
        slots = self.slots[rows].astype(int64)
        new = kernels.xp.flatnonzero(slots == 0)
        first, self.slots_used = self.slots_used, self.slots_used + len(new)
        self.slots[rows[new]] = slots[new] = kernels.xp.arange(first, self.slots_used)
        return slots

    def put_rows_in_order(self) -> None:
        if self.slots is not None:
            gather = kernels_of(self.slots).gather
            ordered = {name: gather(moment, self.slots) for name, moment in self.moments.items()}
            self.moments, self.slots = ordered, None

    def advance(self, names: tuple[str, ...], row_count: int, like: Array) -> Moments:
        """The named moments for one more step. New ones are zeros, with rows `like` a matrix's."""
        shape = row_count + (self.slots is not None), like.shape[1]
        for name in set(names) - set(self.moments):
            self.moments[name] = kernels_of(like).zeros(shape, like.dtype)
        self.steps += bool(names)
        return Moments(*(self.moments[name] if name in names else None for name in Moments._fields))


@scoped
def take_step(parameter: Dense, gradient: Any, state: State, rule: Rule) -> None:
    """`gradient` is dense or a RowTensor, and `parameter` may be written to."""
    table = parameter._array if parameter._array.ndim else parameter._array[None]
    if not table.size:
        return
    kernels, dtype, names = kernels_of(table), arithmetic_dtype(table.dtype), rule.moments()
    if isinstance(gradient, Sparse):
        rows, slopes = _summed_rows(gradient, dtype)
        places = rows, state.slots_of(rows, len(table)) if names else rows
    else:
        rows, places = ..., None
        slopes = contiguous_in(apart(gradient._array, table), dtype).reshape(table.shape)
        state.put_rows_in_order()

    is_copied = table.dtype != dtype or not kernels.is_contiguous(table)
    weights = contiguous_in(table[rows], dtype) if is_copied else table
    if is_copied and places:
        places = kernels.xp.arange(len(weights)), places[1]
    matrix = _as_real_matrix(weights)
    moments = state.advance(names, len(table), matrix)
    factors = rule.factors(state.steps, is_of_rows=places is not None)
    kernels.descend(matrix, moments, _as_real_matrix(slopes), places, factors)
    if is_copied:
        table[rows] = weights
    note_write(parameter)


def _summed_rows(gradient: Sparse, dtype: DType) -> tuple[Array, Array]:
    """The distinct rows, and the sum for each."""
    pattern, values = gradient._pattern, contiguous_in(gradient._values._array, dtype)
    if not pattern.nnz:
        return pattern.coordinates()[0].astype(int64), values
    (rows,), order, offsets = group(pattern.coordinates(), pattern.sparse_shape)
    kernels, terms = pattern.kernels, values.reshape(pattern.nnz, -1)
    groups = CSRIndex(offsets, order, pattern.nnz)
    if terms.shape[1] == 1:
        sums = kernels.row_sums(groups, terms, order, dtype)
    else:  # a product, unlike a sum, takes a row in vector registers
        sums = kernels.empty((len(rows), terms.shape[1]), dtype)
        kernels.mm(groups, kernels.xp.ones(pattern.nnz, dtype), terms, sums, None)
    return rows.astype(int64), sums.reshape(len(rows), *pattern.entry_shape)


def _as_real_matrix(array: Array) -> Array:
    """As in PyTorch, the parts of a complex number are two parameters."""
    matrix = array.reshape(len(array), math.prod(array.shape[1:]))
    return matrix.view(matrix.real.dtype) if matrix.dtype.kind == "c" else matrix
