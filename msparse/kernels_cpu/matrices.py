"""Sparse matrices as arguments of kernels."""

from typing import NamedTuple

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.storage import contiguous


class CSR(NamedTuple):
    """Row `r` has the entries from `indptr[r]` to `indptr[r + 1]`."""

    indptr: Array
    indices: Array
    values: Array


class CSRPattern(NamedTuple):
    """A `CSR` without its values."""

    indptr: Array
    indices: Array


def csr(matrix: CSRIndex, values: Array) -> tuple[Array, Array, Array]:
    """The argument for a parameter of type `CSR`."""
    return matrix.indptr, matrix.indices, contiguous(values)


def pattern(matrix: CSRIndex) -> tuple[Array, Array]:
    """The argument for a parameter of type `CSRPattern`."""
    return matrix.indptr, matrix.indices
