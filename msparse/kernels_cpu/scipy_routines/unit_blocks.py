"""BSR with blocks of one element, which is CSR. pyamg holds a scalar problem's operators so."""

from msparse.kernels_cpu.scipy_routines.arguments import (
    Indices,
    OutIndices,
    OutValues,
    UnsuitableError,
    Values,
)
from msparse.kernels_cpu.scipy_routines.conversions import csr_tocsc
from msparse.kernels_cpu.scipy_routines.dense_products import csr_matvec
from msparse.kernels_cpu.scipy_routines.sparse_product import csr_matmat


def bsr_matvec(
    rows: int,
    columns: int,
    block_rows: int,
    block_columns: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    x: Values,
    out: OutValues,
) -> None:
    _require_units(block_rows, block_columns)
    csr_matvec(rows, columns, indptr, indices, values, x, out)


def bsr_transpose(
    rows: int,
    columns: int,
    block_rows: int,
    block_columns: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    out_indptr: OutIndices,
    out_indices: OutIndices,
    out_values: OutValues,
) -> None:
    _require_units(block_rows, block_columns)
    csr_tocsc(rows, columns, indptr, indices, values, out_indptr, out_indices, out_values)


def bsr_matmat(
    nnz: int,
    rows: int,
    columns: int,
    block_rows: int,
    block_columns: int,
    block_depth: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    right_indptr: Indices,
    right_indices: Indices,
    right_values: Values,
    out_indptr: OutIndices,
    out_indices: OutIndices,
    out_values: OutValues,
) -> None:
    _require_units(block_rows, block_columns, block_depth)
    factors = indptr, indices, values, right_indptr, right_indices, right_values
    csr_matmat(rows, columns, *factors, out_indptr, out_indices, out_values)


def _require_units(*extents: int) -> None:
    if max(extents) > 1:
        raise UnsuitableError("blocks of several elements")
