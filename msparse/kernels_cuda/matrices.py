"""The named tuples in which kernels take a sparse matrix."""

from typing import NamedTuple

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.storage import contiguous


class Matrix(NamedTuple):
    """A CSR matrix. Its values are None for a kernel that reads only the pattern."""

    indptr: Array
    indices: Array
    values: Array
    columns: int


class Cells(NamedTuple):
    """A list of `size` positions in a matrix."""

    rows: Array
    columns: Array
    size: int


class Heads(NamedTuple):
    """Products that share a pattern, whose entries hold `size` adjacent values.

    The steps lead from one head's dense matrix to the next, in elements. The left matrix has a row
    for each of the pattern's rows, and the right one for each of its columns.
    """

    size: int
    left_step: int
    right_step: int


def heads_of(count: int, left: Array, right: Array) -> Heads:
    """A 3-D array has a matrix for each head, and a 2-D one is shared by all."""
    return Heads(count, *(it.size // count if it.ndim == 3 else 0 for it in (left, right)))


def matrix_of(index: CSRIndex, values: Array | None = None) -> Matrix:
    values = None if values is None else contiguous(values)
    return Matrix(index.indptr, index.indices, values, index.columns)
