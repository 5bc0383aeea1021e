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


def matrix_of(index: CSRIndex, values: Array | None = None) -> Matrix:
    values = None if values is None else contiguous(values)
    return Matrix(index.indptr, index.indices, values, index.columns)
