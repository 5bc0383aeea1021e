"""In-place updates that involve a sparse tensor, and matching values to a pattern that stays."""

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._core.autograd.graph import record, unchanged
from msparse._core.autograd.views import before_write, note_write, overwrite, prepare_write
from msparse._core.backends import in_dtype, require_device
from msparse._core.handles import Dense, Operand, Sparse, Tensor, wrap
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import Pattern
from msparse._core.scoping import scoped
from msparse._dense.pointwise import evaluation, table
from msparse._dense.pointwise.table import Operation
from msparse._sparse import operators
from msparse._sparse.conversions import at_entries
from msparse._sparse.entries import rearrangement_gradient
from msparse._sparse.formats import coalesced, without_dense_axes
from msparse._sparse.union import laid_out, union


@scoped
def in_order_of(sparse: Sparse, other: Sparse, what: str) -> Tensor:
    """The values of `other`, which stores the same entries, in the order of `sparse`."""
    pattern = sparse._pattern
    require_device(other._values._array, pattern.device, what)
    if _lists_same_entries(pattern, other._pattern):
        return other._values
    canonical, order, merging = rearrange.coalescing(pattern)
    other = coalesced(other)
    if merging is not None or not _lists_same_entries(canonical, other._pattern):
        raise ValueError(f"{what} must have this pattern: make it with with_values")
    if order is None:
        return other._values
    return wrap(rearrangement_gradient(other._values._array, order, None, pattern.nnz))


def _lists_same_entries(first: Pattern, second: Pattern) -> bool:
    if first is second:
        return True
    if (first.shape, first.sparse_ndim) != (second.shape, second.sparse_ndim):
        return False
    return all(map(first.kernels.xp.array_equal, first.coordinates(), second.coordinates()))


def scale(sparse: Sparse, operation: Operation, other: Operand) -> None:
    """Multiply or divide each stored value by a number, or by a dense tensor at its position."""
    evaluation.update(operation, sparse._values, operators.at_values(other, sparse))


def assign(sparse: Sparse, result: object, symbol: str) -> None:
    """Make `sparse` equal to `result` by writing its values. Duplicates share a change evenly."""
    values, shape = sparse._values, sparse._pattern.shape
    totals = None
    if isinstance(result, Sparse) and result._pattern.shape == shape:
        totals = _at_entries(result, sparse, drops_others=symbol == "*=")
    if totals is None:
        raise ValueError(
            f"{symbol} on a leaf changes only its values, but this result has other entries: "
            "bring the operand to the leaf's pattern with sparse.mask_as, or make a new leaf"
        )
    if not dtypes.can_cast(totals.dtype, values.dtype):
        raise TypeError(
            f"{symbol} gives {totals.dtype}, which a leaf of {values.dtype} cannot hold"
        )
    own = without_dense_axes(sparse)
    _, order, merging = rearrange.coalescing(own._pattern)
    if merging is not None:
        before, xp = coalesced(own)._values._array, own._pattern.kernels.xp
        counts = in_dtype(merging.indptr[1:] - merging.indptr[:-1], totals.dtype)
        totals = xp.where(totals == before, 0, totals - before) / counts
    if order is not None:
        totals = rearrangement_gradient(totals, order, merging, own._pattern.nnz)
    if merging is None:
        values.copy_(wrap(totals.reshape(values.shape)))
    else:
        evaluation.update(table.ADD, values, wrap(totals.reshape(values.shape)))


def _at_entries(result: Sparse, sparse: Sparse, drops_others: bool) -> Array | None:
    """What `result` holds at each distinct number of `sparse`. None if it stores others too."""
    own = rearrange.coalescing(without_dense_axes(sparse)._pattern).pattern
    result = laid_out(result, type(own), own.sparse_ndim)
    if result._pattern is own:
        return result._values._array
    both, in_own, in_result = union(own, result._pattern)
    if both.nnz > own.nnz and not drops_others:
        return None
    slots = own.kernels.xp.flatnonzero(in_result)
    return own.kernels.scatter(result._values._array, slots, both.nnz)[in_own]


def add_into(target: Dense, sparse: Sparse, alpha: complex = 1) -> None:
    """`target += alpha * sparse`, which touches only the positions that `sparse` stores."""
    array = target._array
    require_device(array, sparse._pattern.device, "the dense operand")
    if array.shape != sparse._pattern.shape:
        raise ValueError(
            f"cannot add shape {sparse._pattern.shape} to shape {array.shape} in place"
        )
    sparse = coalesced(sparse) if alpha == 1 else operators.multiply(sparse, alpha)
    values = sparse._values
    if not dtypes.can_cast(values._array.dtype, array.dtype):
        raise TypeError(f"cannot add {values._array.dtype} to {array.dtype} in place")
    is_recorded = prepare_write(target, values)
    before = before_write(target) if is_recorded else target
    positions = tuple(sparse._pattern.coordinates())
    sums = in_dtype(array[positions] + values._array, array.dtype)
    before._array[positions] = sums
    if is_recorded:
        edges = (before, unchanged), (values, at_entries, sparse._pattern)
        overwrite(target, record(wrap(before._array), *edges))
    else:
        note_write(target)
