"""Listing and counting the true elements of a mask, 64 at a time."""

import numpy as np

from msparse._base.arrays import Array, position_dtype
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import count_bits, lowest_bit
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
    words, bits = np.zeros(len(mask) // 64 + 1, np.uint64), np.packbits(mask, bitorder="little")
    words.view(np.uint8)[: len(bits)] = bits
    before = np.zeros(len(words) + 1, position_dtype(len(mask)))
    np.cumsum(np.bitwise_count(words), dtype=before.dtype, out=before[1:])
    return words.view(np.int64), before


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
