"""The largest or smallest numbers of each row, found with a heap whose root is the weakest."""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, Number
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.stand_ins import structure
from msparse.kernels_cpu.storage import contiguous, empty

_GROUP = 16  # numbers that are tested against the weakest at once, in vector registers


@deferring(structure.top_mask)
def top_mask(indptr: Array, values: Array, k: int, largest: bool) -> Array:
    """A mask of `k` numbers of each row, or all. NaN is the largest, and ties go to the earlier."""
    mask, work = empty(values.shape, np.dtype(bool)), len(values) + len(indptr)
    threads = worker_count(work, k)
    heaps = np.empty((threads, k + CACHE_LINE), np.int64)
    operands = indptr, contiguous(values), (k, largest), heaps, mask
    _mark_best(len(indptr) - 1, indptr, work, *operands, threads=threads)
    return mask


@inlined
def _beats(value: Number, rival: Number, largest: bool) -> bool:
    """Whether `value` is strictly the better. NaN counts as the largest number."""
    high, low = (value, rival) if largest else (rival, value)
    return (not high <= low) & (low == low)


@inlined
def is_weaker(values: Array, entry: int, other: int, largest: bool) -> bool:
    """Whether `entry` loses to `other`. The later one loses a tie."""
    if entry > other:
        return not _beats(values[entry], values[other], largest)
    return _beats(values[other], values[entry], largest)


@inlined
def sink(heap: Array, k: int, place: int, entry: int, values: Array, largest: bool) -> None:
    """Put `entry` in a heap of `k`, at `place` or as far below it as it belongs."""
    while 2 * place + 1 < k:
        child = 2 * place + 1
        child += child + 1 < k and is_weaker(values, heap[child + 1], heap[child], largest)
        if is_weaker(values, entry, heap[child], largest):
            break
        heap[place], place = heap[child], child
    heap[place] = entry


class _Goal(NamedTuple):
    k: int
    largest: bool


@ParallelKernel
def _mark_best(
    rows: range, worker: int, indptr: Array, values: Array, goal: _Goal, heaps: Array, mask: Array
) -> None:
    """Mark the best `k` values of each row, and clear the others' marks."""
    k, largest = goal
    heap = heaps[worker]
    for row in rows:
        first, last = indptr[row], indptr[row + 1]
        for entry in range(first, last):
            mask[entry] = last - first <= k
        if last - first <= k or not k:
            continue
        for place in range(k - 1, -1, -1):
            sink(heap, k, place, first + place, values, largest)
        for group in range(first + k, last, _GROUP):
            weakest, has_rival = values[heap[0]], group + _GROUP > last
            if not has_rival:
                for lane in range(_GROUP):
                    has_rival |= _beats(values[group + lane], weakest, largest)
            if not has_rival:
                continue
            for entry in range(group, min(group + _GROUP, last)):
                if _beats(values[entry], values[heap[0]], largest):
                    sink(heap, k, 0, entry, values, largest)
        for place in range(k):
            mask[heap[place]] = True
