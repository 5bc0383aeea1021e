"""Sparse matrices as arguments of kernels. Launchers pass them as plain tuples, which is faster."""

from typing import NamedTuple, TypeAlias

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.storage import contiguous


class CSR(NamedTuple):
    """Row `r` has the entries from `indptr[r]` to `indptr[r + 1]`."""

    indptr: Array
    indices: Array
    values: Array


class Sparsity(NamedTuple):
    """A `CSR` without its values."""

    indptr: Array
    indices: Array


class Entries(NamedTuple):
    """A `CSR` without its row pointers."""

    indices: Array
    values: Array


CSRArrays: TypeAlias = tuple[Array, Array, Array]  # a `CSR` as a plain tuple


def csr(matrix: CSRIndex, values: Array) -> CSRArrays:
    """The argument for a parameter of type `CSR`."""
    return matrix.indptr, matrix.indices, contiguous(values)


def sparsity(matrix: CSRIndex) -> tuple[Array, Array]:
    """The argument for a parameter of type `Sparsity`."""
    return matrix.indptr, matrix.indices
