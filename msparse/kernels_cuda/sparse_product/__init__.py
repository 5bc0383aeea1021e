"""Sparse matrix times sparse matrix, in two passes: count each row, then fill it.

Each pass bins the rows by size, and the host waits only to learn the sizes of the bins. The right
operand's rows are sorted and free of duplicates. All sums are added in shared memory.
"""

import itertools
from collections.abc import Callable

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse._base.product_size import require_entries, require_product_room
from msparse.kernels_cuda.convert import row_lengths, running_total
from msparse.kernels_cuda.matrices import Matrix, matrix_of
from msparse.kernels_cuda.runtime import SHARED_BYTES, cupy
from msparse.kernels_cuda.selection import take_rows, true_positions
from msparse.kernels_cuda.sorting import gather, top_mask
from msparse.kernels_cuda.sparse_product import heavy_rows, light_rows
from msparse.kernels_cuda.sparse_product.bins import Bin, bin_rows
from msparse.kernels_cuda.storage import empty, room, zeros

_MOST_COUNTED_BY_HASH = 2048
_ALWAYS_SORTED = 512
_BLOCK_ENTRIES, _SORTING_BYTES = 1 << 24, 64
_COLUMNS_PER_SORTED = 1024  # sweeping a bitmap this wide costs about what sorting an entry does


def spgemm(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, entry_bytes: int
) -> tuple[CSRIndex, Array]:
    """The product, with sorted rows, if there is room for `entry_bytes` for each of its entries."""

    def count_rows(rows: Array) -> Array:
        sample, _ = take_rows(left, left.indices[:, None], cupy.asarray(rows))
        bins, _ = bin_rows(_bounds(sample, right), _MOST_COUNTED_BY_HASH)
        return _count(bins, sample, right).get()

    bounds = _bounds(left, right)
    bins, most = bin_rows(bounds, _MOST_COUNTED_BY_HASH)
    if most * entry_bytes > room():
        require_product_room(bounds.get(), count_rows, entry_bytes, room())
    counts = _count(bins, left, right)
    bins, nnz = bin_rows(counts, _most_sorted(right, left_values.dtype))
    require_entries(nnz, entry_bytes, room())
    product = CSRIndex(running_total(counts), empty((nnz,), right.indices.dtype), right.columns)
    factors = matrix_of(left, left_values), matrix_of(right, right_values)
    return product, _fill(bins, *factors, product, has_columns=False)


def bind_spgemm(
    left: CSRIndex, right: CSRIndex, product: CSRIndex, spare_bytes: int
) -> Callable[[Array, Array], Array]:
    """A function from the factors' values to the product's. It needs none of `spare_bytes`."""

    def multiply(left_values: Array, right_values: Array) -> Array:
        bins = product.plan(_bins_of, _most_sorted(right, left_values.dtype))
        factors = matrix_of(left, left_values), matrix_of(right, right_values)
        return _fill(bins, *factors, product, has_columns=True)

    return multiply


def top_products(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, k: int
) -> tuple[CSRIndex, Array]:
    """What `top_mask` keeps of the product, which is made a block of rows at a time."""
    running = running_total(_bounds(left, right)).get()
    cuts = running.searchsorted(range(_BLOCK_ENTRIES, int(running[-1]), _BLOCK_ENTRIES)).tolist()
    counts, columns, values = [], [], []
    for rows in itertools.pairwise([0, *sorted({*cuts, left.rows})]):
        block, factors = take_rows(left, left_values[:, None], cupy.arange(*rows))
        product, sums = spgemm(block, factors.reshape(-1), right, right_values, _SORTING_BYTES)
        kept = true_positions(top_mask(product.indptr, sums, k, True))
        counts.append(cupy.minimum(row_lengths(product.indptr), min(k, product.nnz)))
        columns.append(gather(product.indices, kept))
        values.append(gather(sums, kept))
    indptr = running_total(cupy.concatenate(counts))
    return CSRIndex(indptr, cupy.concatenate(columns), right.columns), cupy.concatenate(values)


def _bins_of(product: CSRIndex, most: int) -> list[Bin]:
    return bin_rows(row_lengths(product.indptr).astype(int64), most)[0]


def _bounds(left: CSRIndex, right: CSRIndex) -> Array:
    """The most entries that each row of the product can have."""
    products_before = running_total(gather(row_lengths(right.indptr), left.indices))
    return cupy.minimum(row_lengths(gather(products_before, left.indptr)), right.columns)


def _most_sorted(right: CSRIndex, dtype: DType) -> int:
    """The size up to which a row is filled through a hash table."""
    most = 1 << (max(right.columns // _COLUMNS_PER_SORTED, _ALWAYS_SORTED).bit_length() - 1)
    while light_rows.filling_bytes(most, right.indices.dtype, dtype) > SHARED_BYTES:
        most //= 2
    return most


def _count(bins: list[Bin], left: CSRIndex, right: CSRIndex) -> Array:
    """The number of entries in each row of the product."""
    counts = zeros((left.rows,), int64)
    for bin in bins:
        count = light_rows.count if bin.capacity else heavy_rows.count
        count(bin, matrix_of(left), matrix_of(right), counts)
    return counts


def _fill(
    bins: list[Bin], left: Matrix, right: Matrix, product: CSRIndex, has_columns: bool
) -> Array:
    """The values of `product`, whose columns are written too, unless it `has_columns`."""
    out = matrix_of(product, empty((product.nnz,), left.values.dtype))
    for bin in bins:
        fill = light_rows.fill if bin.capacity else heavy_rows.fill
        fill(bin, left, right, out, has_columns)
    return out.values
