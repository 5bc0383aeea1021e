"""Sets of columns as bitmaps: how a sparse product finds its pattern, already sorted.

A *word* is 64 neighbouring columns. A row of the right operand is kept as its occupied words, so
that clustered columns cost one step, and a row of the product is the union of some of those.
"""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.intrinsics import count_bits, lowest_bit
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined
from msparse.kernels_cpu.matrices import Sparsity, sparsity

SPILL = 4  # how far `expand_word` may write past the last position that it lists


class Words(NamedTuple):
    """Row `r` occupies the words `numbers[offsets[r]:offsets[r + 1]]`, with these `bits` set."""

    offsets: Array
    numbers: Array
    bits: Array


def as_words(matrix: CSRIndex) -> tuple[Array, Array, Array]:
    """The argument for a parameter of type `Words`."""
    offsets = np.zeros_like(matrix.indptr)
    launch = matrix.rows, matrix.indptr, matrix.nnz + matrix.rows
    _count_words(*launch, sparsity(matrix), offsets[1:])
    np.cumsum(offsets, out=offsets)
    numbers = np.empty(offsets[-1], matrix.indices.dtype)
    words = offsets, numbers, np.empty(offsets[-1], np.int64)
    _fill_words(*launch, sparsity(matrix), words)
    return words


@ParallelKernel
def _count_words(rows: range, matrix: Sparsity, counts: Array) -> None:
    """Count the words that each row occupies."""
    indptr, indices = matrix
    for row in rows:
        count, previous = 0, -1
        for entry in range(indptr[row], indptr[row + 1]):
            count += indices[entry] >> 6 != previous
            previous = indices[entry] >> 6
        counts[row] = count


@ParallelKernel
def _fill_words(rows: range, matrix: Sparsity, words: Words) -> None:
    """Write the number and the bits of each word that a row occupies."""
    (indptr, indices), (offsets, numbers, bits) = matrix, words
    for row in rows:
        position, previous, word = offsets[row] - 1, -1, 0
        for entry in range(indptr[row], indptr[row + 1]):
            number = indices[entry] >> 6
            position += number != previous
            word = (word if number == previous else 0) | 1 << (indices[entry] & 63)
            numbers[position], bits[position], previous = number, word, number


@inlined
def expand_word(number: int, word: int, out: Array, count: int) -> int:
    """List the word's set bits from `out[count]` on, and return the new count.

    Writing a fixed batch, and counting only the true ones, saves a misprediction on most words.
    """
    new_count = count + count_bits(word)
    while count < new_count:
        for k in range(SPILL):
            out[count + k] = number * 64 + lowest_bit(word)
            word &= word - 1
        count += SPILL
    return new_count
