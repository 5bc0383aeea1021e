"""Sparse matrix times sparse matrix: count each row, list its columns, then add up its values.

Rows are binned by size, and each goes to a team: eight lanes, a warp or a block. Its hash table
or accumulator lies in shared memory, and in global memory if the row overflows that.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.product_size import require_product_room
from msparse.kernels_cuda.row_splitting import running_total
from msparse.kernels_cuda.runtime import BLOCK, WARP, cupy, launch
from msparse.kernels_cuda.selection import take_rows
from msparse.kernels_cuda.sparse_product.columns import COLUMNS_PER_THREAD, columns_kernel
from msparse.kernels_cuda.sparse_product.values import VALUES_PER_THREAD, values_kernel
from msparse.kernels_cuda.storage import empty, flat, require_bytes, room, zeros
from msparse.kernels_cuda.sums import row_sums

_TEAMS = (8, WARP, BLOCK)
_INT64 = np.dtype(np.int64)
_TABLE_SLOTS = 1 << 25  # global hash tables may take this many slots, or as many as the operands


class _Bin(NamedTuple):
    rows: Array
    team: int
    is_shared: bool


def spgemm(
    left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array, entry_bytes: int
) -> tuple[CSRIndex, Array]:
    """The product, with sorted rows, if there is room for `entry_bytes` for each of its entries."""

    def count_rows(rows: Array) -> Array:
        sample, _ = take_rows(left, left.indices[:, None], cupy.asarray(rows))
        return _count_columns(sample, right, _bounds(sample, right)).get()

    bounds = _bounds(left, right)
    if int(bounds.sum()) * entry_bytes > room():
        require_product_room(bounds.get(), count_rows, entry_bytes, room())
    counts = _count_columns(left, right, bounds)
    indptr = running_total(counts)
    nnz = int(indptr[-1])
    require_bytes(nnz * entry_bytes, f"a product with {nnz:,} stored entries")
    product = CSRIndex(indptr, empty((nnz,), right.indices.dtype), right.columns)
    parts = _value_bins(product)
    for part in parts:
        _find_columns(part, counts, left, right, product.indptr, product.indices)
    return product, _values(parts, left, right, product, left_values, right_values)


def bind_spgemm(
    left: CSRIndex, right: CSRIndex, product: CSRIndex, spare_bytes: int
) -> Callable[[Array, Array], Array]:
    """A function from the factors' values to the product's, which holds up to `spare_bytes`."""
    return functools.partial(_values, product.plan(_value_bins), left, right, product)


def _bounds(left: CSRIndex, right: CSRIndex) -> Array:
    """The most entries that each row of the product can have."""
    if not (left.nnz and right.nnz):
        return zeros((left.rows,), _INT64)
    right_lengths = (right.indptr[1:] - right.indptr[:-1]).reshape(-1, 1)
    products = row_sums(left, right_lengths, left.indices, _INT64).reshape(-1)
    return cupy.minimum(products, right.columns)


def _count_columns(left: CSRIndex, right: CSRIndex, bounds: Array) -> Array:
    counts = zeros((left.rows,), _INT64)
    for part in _bins(bounds, COLUMNS_PER_THREAD, right):
        _find_columns(part, bounds, left, right, counts, None)
    return counts


def _values(
    parts: list[_Bin],
    left: CSRIndex,
    right: CSRIndex,
    product: CSRIndex,
    left_values: Array,
    right_values: Array,
) -> Array:
    values = empty((product.nnz,), left_values.dtype)
    left_arrays = left.indptr, left.indices, flat(left_values)
    right_arrays = right.indptr, right.indices, flat(right_values)
    arrays = *left_arrays, *right_arrays, product.indptr, product.indices, values
    for part in parts:
        add_values = values_kernel(values.dtype, part.team, part.is_shared)
        launch(add_values, len(part.rows) * part.team, part.rows, *arrays)
    return values


def _value_bins(product: CSRIndex) -> list[_Bin]:
    return list(_bins(product.indptr[1:] - product.indptr[:-1], VALUES_PER_THREAD, product))


def _bins(sizes: Array, per_thread: int, right: CSRIndex) -> Iterator[_Bin]:
    """The rows that are not empty, by the smallest team whose shared memory holds them."""
    smaller = 0
    for team in _TEAMS if right.indices.itemsize == 4 else ():  # shared tables hold int32
        rows = cupy.flatnonzero((sizes > smaller) & (sizes <= team * per_thread))
        if len(rows):
            yield _Bin(rows, team, True)
        smaller = team * per_thread
    if len(rows := cupy.flatnonzero(sizes > smaller)):
        yield _Bin(rows, BLOCK, False)


def _find_columns(
    part: _Bin, bounds: Array, left: CSRIndex, right: CSRIndex, out: Array, listed: Array | None
) -> None:
    """Count each row's columns into `out` or, if `out` has the row pointers, list them."""
    teams, tables, slots = len(part.rows), None, 0
    if not part.is_shared:
        slots = 2 << (int(bounds[part.rows].max()) - 1).bit_length()
        teams = min(teams, max(max(_TABLE_SLOTS, left.nnz + right.nnz) // slots, 1))
        tables = empty((teams * slots,), right.indices.dtype)
    find = columns_kernel(right.indices.dtype, part.team, part.is_shared, listed is not None)
    operands = left.indptr, left.indices, right.indptr, right.indices
    launch(find, teams * part.team, part.rows, bounds, *operands, tables, slots, out, listed)
