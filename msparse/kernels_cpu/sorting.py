"""Putting entries in order, for transposing, coalescing and compressing rows."""

import numpy as np

from msparse._arrays import Array, position_dtype
from msparse.kernels_cpu.jit import ParallelKernel, worker_count
from msparse.kernels_cpu.storage import as_bits, contiguous, empty, zeros

_SORT_WORK = 6  # a scattered write, in multiply-adds


def sort_by_key(keys: Array, key_count: int) -> tuple[Array, Array]:
    """A stable sort of keys below `key_count`: where each key's run starts, and the order."""
    dtype = position_dtype(len(keys))
    work = _SORT_WORK * len(keys)
    # Each part of the keys has its own counts, as long as those stay smaller than the keys.
    parts = max(1, min(worker_count(work), len(keys) // (key_count + 1)))
    launch = parts, None, work if parts > 1 else 0
    slots = zeros((parts, key_count), dtype)
    _count_keys(*launch, keys, slots)
    offsets = zeros((key_count + 1,), dtype)
    np.cumsum(slots.sum(axis=0, dtype=dtype), out=offsets[1:])
    taken = offsets[:-1]
    for part in slots:
        part[:], taken = taken, taken + part
    order = np.empty(len(keys), dtype)
    _place_keys(*launch, keys, slots, order)
    return offsets, order


def stable_order(keys: Array, key_count: int) -> Array:
    """The order of a stable sort, at a cost that does not grow with `key_count`."""
    if key_count <= 4 * len(keys):
        return sort_by_key(keys, key_count)[1]
    return np.argsort(keys, kind="stable").astype(position_dtype(len(keys)))


def gather(values: Array, order: Array) -> Array:
    """`values[order]`."""
    out = empty((len(order), *values.shape[1:]), values.dtype)
    if values.ndim == 1:
        _gather(len(order), None, len(order), as_bits(contiguous(values)), order, as_bits(out))
    else:
        np.take(values, order, axis=0, out=out, mode="clip")  # "raise" would buffer `out`
    return out


def scatter(values: Array, order: Array, count: int) -> Array:
    """`count` rows of zeros, but for `out[order] = values`. No row is named twice."""
    out = (empty if len(order) == count else zeros)((count, *values.shape[1:]), values.dtype)
    if values.ndim == 1:
        _scatter(len(order), None, len(order), as_bits(contiguous(values)), order, as_bits(out))
    else:
        out[order] = values
    return out


@ParallelKernel
def _count_keys(worker: int, start: int, stop: int, keys: Array, counts: Array) -> None:
    parts = len(counts)
    for part in range(start, stop):
        for entry in range(len(keys) * part // parts, len(keys) * (part + 1) // parts):
            counts[part, keys[entry]] += 1


@ParallelKernel
def _place_keys(
    worker: int, start: int, stop: int, keys: Array, slots: Array, order: Array
) -> None:
    parts = len(slots)
    for part in range(start, stop):
        for entry in range(len(keys) * part // parts, len(keys) * (part + 1) // parts):
            slot = slots[part, keys[entry]]
            slots[part, keys[entry]] = slot + 1
            order[slot] = entry


@ParallelKernel
def _gather(worker: int, start: int, stop: int, values: Array, order: Array, out: Array) -> None:
    for position in range(start, stop):
        out[position] = values[order[position]]


@ParallelKernel
def _scatter(worker: int, start: int, stop: int, values: Array, order: Array, out: Array) -> None:
    for position in range(start, stop):
        out[order[position]] = values[position]
