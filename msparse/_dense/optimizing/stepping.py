"""One parameter's running sums: taking a step with them, saving them and loading them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from msparse._base.arrays import Array, DType, Shape, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.descent import Moments
from msparse._base.dtypes import arithmetic_dtype, int64
from msparse._core.autograd.views import note_write
from msparse._core.backends import apart, contiguous_in, device_of, kernels_of, to_host, transfer
from msparse._core.construction import as_input, filled
from msparse._core.handles import Dense, Sparse, wrap
from msparse._core.patterns.coordinates import group
from msparse._core.patterns.validation import checked_rows
from msparse._core.scoping import scoped
from msparse._dense.optimizing.rules import Rule


@dataclass
class State:
    """A parameter's moments, held as tensors so that a pickle keeps their device.

    Until a dense gradient comes, a moment's rows are packed in the order of their first use. The
    system then commits only the leading pages, whereas scattered rows would touch every page.
    """

    slots: Dense | None  # each row's place in the moments. Unused rows share slot 0, of zeros
    slots_used: int = 1
    steps: int = 0
    moments: dict[str, Dense] = field(default_factory=dict)

    @classmethod
    def new(cls, parameter: Dense, rule: Rule) -> Self:
        """The state before any step. The slots are zeroed now, so that no step pays for it."""
        array = parameter._array
        if not (array.ndim and rule.moments()):
            return cls(None)
        return cls(filled((len(array),), 0, position_dtype(len(array) + 1), device_of(array)))

    def slots_of(self, rows: Array) -> Array:
        """Where these distinct rows lie in the moments."""
        if self.slots is None:
            return rows
        xp, slots = kernels_of(rows).xp, self.slots._array[rows].astype(int64)
        new = xp.flatnonzero(slots == 0)
        first, stop = self.slots_used, self.slots_used + len(new)
        if stop > len(self.slots._array) + 1:  # interrupted steps have wasted slots
            self.put_rows_in_order()
            return rows
        self.slots_used = stop  # first, so that Ctrl-C can waste a slot but never hand it out twice
        self.slots._array[rows[new]] = slots[new] = xp.arange(first, stop)
        return slots

    def put_rows_in_order(self) -> None:
        if self.slots is not None:
            slots, moments = self.slots._array, self.moments.items()
            ordered: dict[str, Dense] = {
                name: wrap(moment._array.take(slots, 0)) for name, moment in moments
            }
            self.moments, self.slots = ordered, None  # together, so Ctrl-C cannot part them

    def advance(self, names: tuple[str, ...], row_count: int, like: Array) -> Moments:
        """Count a step, and return the named moments. New ones are zeros, as wide as `like`."""
        shape = row_count + (self.slots is not None), like.shape[1]
        for name in set(names) - set(self.moments):
            self.moments[name] = wrap(kernels_of(like).zeros(shape, like.dtype))
        self.steps += bool(names)
        arrays = {name: self.moments[name]._array for name in names}
        return Moments(*map(arrays.get, Moments._fields))


@scoped
def take_step(parameter: Dense, gradient: Dense | Sparse, state: State, rule: Rule) -> None:
    """Update a writable `parameter` from a dense gradient or a RowTensor."""
    table = parameter._array if parameter._array.ndim else parameter._array[None]
    if not table.size:
        return
    kernels, dtype, names = kernels_of(table), arithmetic_dtype(table.dtype), rule.moments()
    if isinstance(gradient, Sparse):
        rows, slopes = _summed_rows(gradient, dtype)
        places = rows, state.slots_of(rows)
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
    note_write(parameter)  # first, so that Ctrl-C cannot hide the write
    kernels.descend(matrix, moments, _as_real_matrix(slopes), places, factors)
    if is_copied:
        table[rows] = weights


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
    """The rows, flattened. As in PyTorch, the parts of a complex number count as two weights."""
    matrix = array.reshape(len(array), math.prod(array.shape[1:]))
    return matrix.view(matrix.real.dtype) if matrix.dtype.kind == "c" else matrix


@scoped
def saved(parameter: Dense, state: State, rule: Rule) -> dict[str, Any]:
    """NumPy copies in the parameter's shape, or with only the rows that "rows" lists."""
    array, shape = parameter._array, parameter._array.shape
    plain: dict[str, Any] = {"step": state.steps}
    moments = {name: moment._array for name, moment in state.moments.items()}
    if state.slots is None:
        moments = {name: moment.copy() for name, moment in moments.items()}
    else:
        rows = kernels_of(array).xp.flatnonzero(state.slots._array)
        moments = {name: moment[state.slots._array[rows]] for name, moment in moments.items()}
        plain["rows"], shape = to_host(rows), (len(rows), *shape[1:])
    for name, moment in moments.items():
        numbers = to_host(moment).view(arithmetic_dtype(array.dtype))
        plain[rule.SAVED_NAMES[name]] = numbers.reshape(shape)
    return plain


@scoped
def restored(parameter: Dense, plain: Mapping[str, Any], rule: Rule) -> State:
    """The reverse of `saved`, on the parameter's device. It shares nothing with `plain`."""
    if unknown := plain.keys() - {"step", "rows", *rule.SAVED_NAMES.values()}:
        raise ValueError(f"{type(rule).__name__} keeps no {unknown.pop()!r}")
    array, kernels, shape = parameter._array, kernels_of(parameter._array), parameter._array.shape
    state = State(None, steps=_step_count(plain.get("step", 1)))  # PyTorch's SGD counts none
    if "rows" in plain:
        rows = _beside(array, plain["rows"], "rows")
        if not checked_rows(rows, shape[:1], rows.shape).is_canonical:
            raise ValueError("rows must be sorted and distinct")
        state.slots = filled(shape[:1], 0, position_dtype(len(array) + 1), device_of(array))
        state.slots_of(rows.astype(int64))
        shape = len(rows), *shape[1:]
    first_slot, row_count = int(state.slots is not None), len(array) if array.ndim else 1
    for name, key in rule.SAVED_NAMES.items():
        if key in plain:
            matrix = _checked_matrix(plain[key], key, shape, array)
            moment = kernels.zeros((first_slot + row_count, matrix.shape[1]), matrix.dtype)
            moment[first_slot : first_slot + len(matrix)] = matrix
            state.moments[name] = wrap(moment)
    return state


def _checked_matrix(data: object, key: str, shape: Shape, parameter: Array) -> Array:
    given = _beside(parameter, data, key)
    if given.shape != shape:
        raise ValueError(f"{key} must have shape {shape}, not {given.shape}")
    if (given.dtype.kind == "c") != (parameter.dtype.kind == "c"):
        raise ValueError(f"{key} is {given.dtype}, but the parameter is {parameter.dtype}")
    numbers = contiguous_in(given, arithmetic_dtype(parameter.dtype))
    return _as_real_matrix(numbers.reshape(shape or (1,)))


def _step_count(step: object) -> int:
    count = np.asarray(step).item()  # PyTorch counts in a tensor of floats
    if not (isinstance(count, int | float) and count >= 0 and count % 1 == 0):
        raise ValueError(f"step must be a whole number of at least 0, not {step!r}")
    return int(count)


def _beside(array: Array, data: object, what: str) -> Array:
    return transfer(as_input(data, what)._array, device_of(array))
