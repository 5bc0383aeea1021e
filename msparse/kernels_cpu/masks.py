"""Listing and counting the true elements of a mask, 64 at a time."""

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import count_bits, lowest_bit, mark_below
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.stand_ins import structure
from msparse.kernels_cpu.storage import contiguous, empty


@deferring(structure.true_positions)
def true_positions(mask: Array) -> Array:
    """`flatnonzero` of a vector of bools, in the dtype of positions."""
    words, before = _packed(mask)
    positions = empty((int(before[-1]),), before.dtype)
    _list_bits(len(words), before, 2 * len(positions) + len(words), words, before, positions)
    return positions


@deferring(structure.trues_before)
def trues_before(mask: Array, positions: Array) -> Array:
    """`mask[:position].sum()` for each of `positions`, in the dtype of positions."""
    words, before = _packed(mask)
    counts = empty(positions.shape, before.dtype)
    _rank_bits(len(counts), None, 2 * len(counts), words, before, contiguous(positions), counts)
    return counts


def _packed(mask: Array) -> tuple[Array, Array]:
    """The mask as words, with room for a bit past its end, and the bits set before each word."""
    count = len(mask) // 64 + 1
    words, before = np.empty(count, np.int64), np.zeros(count + 1, position_dtype(len(mask)))
    _pack_bits(count, None, len(mask) // 16, contiguous(mask).view(np.int8), words, before)
    return words, before.cumsum(out=before, dtype=before.dtype)


@ParallelKernel
def _pack_bits(numbers: range, mask: Array, words: Array, counts: Array) -> None:
    """Write each word, and one place later, how many of its bits are set."""
    for number in numbers:
        block, word = mask[64 * number :], np.int64(0)
        if len(block) >= 64:
            word |= ~mark_below(block, 64, np.int8(1)) | mark_below(block, 64, np.int8(0))
        else:
            for bit in range(len(block)):
                word |= np.int64(block[bit] != 0) << bit
        words[number], counts[number + 1] = word, count_bits(word)


@ParallelKernel
def _list_bits(numbers: range, words: Array, before: Array, positions: Array) -> None:
    """List the bits that are set in each word, after those of the words `before` it."""
    for number in numbers:
        word = words[number]
        for slot in range(before[number], before[number + 1]):
            positions[slot] = 64 * number + lowest_bit(word)
            word &= word - 1


@ParallelKernel
def _rank_bits(items: range, words: Array, before: Array, positions: Array, counts: Array) -> None:
    """Count the bits that are set below each of `positions`."""
    for item in items:
        number, lower_bits = positions[item] >> 6, ~(-1 << (positions[item] & 63))
        counts[item] = before[number] + count_bits(words[number] & lower_bits)
