"""Putting entries in order, for transposing, coalescing and compressing rows.

Each axis has a counting sort of its own, so there is no flattened key that could overflow.
"""

import math

import numpy as np
from numba import intp

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import accumulate, as_element, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.matrices import Entries, Sparsity, sparsity
from msparse.kernels_cpu.parts import equal_shares
from msparse.kernels_cpu.stand_ins import structure
from msparse.kernels_cpu.storage import as_bits, contiguous, empty, is_contiguous, zeros

_SORT_WORK = 6  # a scattered write, in multiply-adds
_FEW_KEYS = 256
_SHORT_ROW_BYTES = 128
_CACHED_ITEMS, _AHEAD = 1 << 16, 128


@deferring(structure.sort_by_key)
def sort_by_key(keys: Array, key_count: int) -> tuple[Array, Array]:
    """A stable sort of keys below `key_count`: where each key's run starts, and the order."""
    bounds = split(len(keys), key_count)
    block, slots = allot_slots(keys, key_count, bounds)
    order = np.empty(len(keys), slots.dtype)
    _place_keys(*launch_over(slots, keys), keys, bounds, slots, order)
    return _offsets(block, slots), order


@deferring(structure.transpose)
def transpose(matrix: CSRIndex, values: Array | None) -> tuple[CSRIndex, Array]:
    """The transpose, with sorted rows, and 1-D `values` in its order. None gives the order."""
    rows = np.empty(matrix.nnz, position_dtype(matrix.rows))
    moved = np.empty(matrix.nnz, position_dtype(matrix.nnz) if values is None else values.dtype)
    payload = (None, moved) if values is None else (as_bits(contiguous(values)), as_bits(moved))
    block, slots = transpose_into(matrix.indptr, matrix.indices, matrix.columns, rows, *payload)
    return CSRIndex(_offsets(block, slots), rows, matrix.rows), moved


def transpose_into(
    indptr: Array, columns: Array, width: int, rows: Array, values: Array | None, moved: Array
) -> tuple[Array, Array]:
    """Fill `rows` and `moved`. The result is that of `allot_slots`, with all slots taken."""
    row_bounds = indptr.searchsorted(split(len(rows), width))
    block, slots = allot_slots(columns, width, indptr[row_bounds])
    operands = row_bounds, slots, (indptr, columns), values, (rows, moved)
    _place_rows(*launch_over(slots, columns), *operands)
    return block, slots


@deferring(structure.has_increasing_rows)
def has_increasing_rows(matrix: CSRIndex) -> bool:
    """Whether the columns of every row are sorted and distinct."""
    is_increasing = np.ones(1, bool)
    work = matrix.nnz // 4 + 2 * matrix.rows
    _check_rows(matrix.rows, matrix.indptr, work, sparsity(matrix), is_increasing)
    return bool(is_increasing[0])


def stable_order(keys: Array, key_count: int) -> Array:
    """The order of a stable sort, at a cost that does not grow with `key_count`."""
    if key_count <= 4 * len(keys):
        return sort_by_key(keys, key_count)[1]
    bits, dtype = len(keys).bit_length(), position_dtype(len(keys))
    if key_count > 1 << (63 - bits) or len(keys) < _FEW_KEYS:
        return np.argsort(keys, kind="stable").astype(dtype)
    # With its position in its low bits each key is unique, so NumPy's vectorised sort will do.
    tagged = keys.astype(np.int64) << bits | np.arange(len(keys))
    tagged.sort()
    return (tagged & (1 << bits) - 1).astype(dtype)


def argsort(lines: Array, axis: int) -> Array:
    """The order of a stable sort, with NaN last."""
    return lines.argsort(axis=axis, kind="stable")


def partition(lines: Array, rank: int, axis: int) -> Array:
    """A copy with the element of that rank in its sorted place, and NaN counted as largest."""
    return np.partition(lines, rank, axis=axis)


def gather(values: Array, order: Array) -> Array:
    """`values[order]`."""
    out = empty((len(order), *values.shape[1:]), values.dtype)
    if values.ndim == 1 or _has_short_rows(values, order):
        _gather_rows(values, order, out)
    else:
        np.take(values, order, axis=0, out=out, mode="clip")  # "raise" would buffer `out`
    return out


def scatter(values: Array, order: Array, count: int) -> Array:
    """`count` rows of zeros, but for `out[order] = values`. No row is named twice."""
    out = (empty if len(order) == count else zeros)((count, *values.shape[1:]), values.dtype)
    if values.ndim == 1 or _has_short_rows(values, order):
        _scatter_rows(values, order, out)
    else:
        out[order] = values
    return out


def _has_short_rows(values: Array, order: Array) -> bool:
    """Whether NumPy would spend more on finding the rows than on copying them."""
    is_short = 0 < values[:1].nbytes <= _SHORT_ROW_BYTES
    return is_short and len(order) > _FEW_KEYS and is_contiguous(values)


@deferring(structure.gather)
def _gather_rows(values: Array, order: Array, out: Array) -> None:
    _move(_gather, values, order, out)


@deferring(structure.scatter)
def _scatter_rows(values: Array, order: Array, out: Array) -> None:
    _move(_scatter, values, order, out)


def _move(kernel: ParallelKernel, values: Array, order: Array, out: Array) -> None:
    width = math.prod(values.shape[1:])
    source, target = as_bits(contiguous(values)).ravel(), as_bits(out).ravel()
    row_length = width if width > 1 else None  # None compiles without the loop over a row
    kernel(len(order), None, len(order) * width, source, order, target, row_length)


def split(count: int, key_count: int) -> Array:
    """The bounds of a part for each thread, or of fewer if their counts would outgrow the keys."""
    parts = max(1, min(worker_count(_SORT_WORK * count), count // (key_count + 1)))
    return equal_shares(count, parts, position_dtype(count))


def launch_over(slots: Array, keys: Array) -> tuple[int, None, int]:
    """The count, offsets and work of a launch over the parts."""
    return len(slots), None, _SORT_WORK * len(keys)


def allot_slots(keys: Array, key_count: int, bounds: Array) -> tuple[Array, Array]:
    """A block of memory, and within it where each part's share of each key's run starts."""
    parts = len(bounds) - 1
    block = empty((1 + parts * key_count,), bounds.dtype)
    slots = block[1:].reshape(parts, key_count)
    _count_keys(*launch_over(slots, keys), keys, bounds, slots)
    # With many parts, each thread first totals a range of keys, to learn where the next starts.
    ranges = equal_shares(key_count, parts if parts > 2 else 1, np.dtype(np.int64))
    starts = np.zeros(len(ranges), np.int64)
    launch = len(ranges) - 1, None, slots.size, slots, ranges, starts
    if parts > 2:
        _counts_to_slots(*launch, True)
        starts.cumsum(out=starts)
    _counts_to_slots(*launch, False)
    return block, slots


def _offsets(block: Array, slots: Array) -> Array:
    """The bounds of the runs. With all keys placed, the last part's slots are the runs' ends."""
    offsets = block[-1 - slots.shape[1] :]
    offsets[0] = 0
    return offsets if len(slots) == 1 else offsets.copy()


@ParallelKernel
def _count_keys(parts: range, keys: Array, bounds: Array, counts: Array) -> None:
    """Count how often each key occurs in each part."""
    for part in parts:
        own = counts[part]
        for key in range(len(own)):
            own[key] = 0
        for entry in range(bounds[part], bounds[part + 1]):
            own[keys[entry]] += 1


@ParallelKernel
def _counts_to_slots(
    items: range, slots: Array, ranges: Array, starts: Array, only_totals: bool
) -> None:
    """Replace the counts in a range of keys by their running total, by key and then by part.

    With `only_totals`, write their sum as the start of the next range instead.
    """
    for item in items:
        keys = range(ranges[item], ranges[item + 1])
        if only_totals:
            total = 0
            for part in range(len(slots)):
                for key in keys:
                    total += slots[part, key]
            starts[item + 1] = total
        elif len(slots) == 1:  # a constant takes the inner loop away
            _add_up_counts(slots, 1, keys, 0)
        elif len(slots) == 2:
            _add_up_counts(slots, 2, keys, 0)
        else:
            _add_up_counts(slots, len(slots), keys, starts[item])


@inlined
def _add_up_counts(slots: Array, parts: int, keys: range, taken: int) -> None:
    for key in keys:
        for part in range(parts):
            slots[part, key], taken = taken, taken + slots[part, key]


@ParallelKernel
def _place_keys(parts: range, keys: Array, bounds: Array, slots: Array, order: Array) -> None:
    """Write the position of each key to that key's next slot."""
    for part in parts:
        own = slots[part]
        for entry in range(bounds[part], bounds[part + 1]):
            key = keys[entry]
            slot = own[key]
            own[key], order[slot] = slot + 1, entry


@ParallelKernel
def _place_rows(
    parts: range, bounds: Array, slots: Array, matrix: Sparsity, values: Array | None, out: Entries
) -> None:
    """Write each entry's row, and its value or else its position, to its column's next slot.

    Moving the values in two passes that each stay in the cache is no faster.
    """
    (indptr, columns), (rows, moved) = matrix, out
    for part in parts:
        own = slots[part]
        for row in range(bounds[part], bounds[part + 1]):
            for entry in range(indptr[row], indptr[row + 1]):
                column = columns[entry]
                slot = own[column]
                own[column], rows[slot] = slot + 1, row
                if values is None:
                    moved[slot] = entry
                else:
                    moved[slot] = values[entry]


@ParallelKernel
def _check_rows(rows: range, matrix: Sparsity, is_increasing: Array) -> None:
    """Clear the flag if any row's columns fail to rise."""
    indptr, columns = matrix
    # One long loop is quicker than one for each row. Falls between rows are then taken back.
    first = indptr[rows.start]
    counted = as_element(indptr, 0)  # narrow, so that more fit in a register
    for entry in range(first + 1, indptr[rows.stop]):
        counted = accumulate(counted, as_element(indptr, columns[entry] <= columns[entry - 1]))
    falls = intp(counted)
    for row in rows:
        entry = indptr[row]
        if first < entry < indptr[row + 1]:
            falls -= columns[entry] <= columns[entry - 1]
    if falls:
        is_increasing[0] = False


@ParallelKernel
def _gather(positions: range, values: Array, order: Array, out: Array, width: int | None) -> None:
    """`out[:] = values[order]`, for flat arrays with rows of `width`."""
    stride = 1 if width is None else width
    for position in positions:
        if len(values) > _CACHED_ITEMS:
            prefetch(values, order[min(position + _AHEAD, positions.stop - 1)] * stride)
        source = order[position] * stride
        for k in range(stride):
            out[position * stride + k] = values[source + k]


@ParallelKernel
def _scatter(positions: range, values: Array, order: Array, out: Array, width: int | None) -> None:
    """`out[order] = values`, for flat arrays with rows of `width`."""
    stride = 1 if width is None else width
    for position in positions:
        target = order[position] * stride
        for k in range(stride):
            out[target + k] = values[position * stride + k]
