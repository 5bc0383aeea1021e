"""Rows of a sparse product that fit in a hash table in shared memory. Each takes part of a warp."""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType
from msparse.kernels_cuda.compiler.intrinsics import atomic_add, compare_and_swap, shared
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.matrices import Matrix
from msparse.kernels_cuda.runtime import BLOCK, SHARED_BYTES, cuda, device_function
from msparse.kernels_cuda.sparse_product.bins import Bin
from msparse.kernels_cuda.sparse_product.walking import Entries, walker
from msparse.kernels_cuda.warp import Scalar, group_mask, lanes_for, total_dtype

_VACANT = -1
_GOLDEN_RATIO = 0x9E3779B1  # spreads columns that share their low bits
_ENTRIES_PER_LANE = 8
_COUNTER_BYTES = 16  # keeps the next team's memory aligned


class _Teams(NamedTuple):
    """A team of `lanes` threads for each of the `size` rows, with `nbytes` of shared memory."""

    rows: Array
    size: int
    lanes: int
    nbytes: int
    capacity: int  # the most entries in a row of the product


class _Table(NamedTuple):
    """A hash table of columns. It has twice as many slots as its row can have entries."""

    columns: Array
    slots: int


class _Sums(NamedTuple):
    table: _Table
    totals: Array  # one for each slot
    listed: Array  # the columns, in the order in which they were found
    length: Array  # one number: how many are listed


def count(bin: Bin, left: Matrix, right: Matrix, counts: Array) -> None:
    table_bytes = 2 * bin.capacity * right.indices.itemsize
    teams = _teams_for(bin, right, table_bytes)
    _launch(_counting_kernel(right.indices.dtype), teams, left, right, counts)


def fill(bin: Bin, left: Matrix, right: Matrix, out: Matrix, has_columns: bool) -> None:
    dtypes = right.indices.dtype, out.values.dtype
    teams = _teams_for(bin, right, filling_bytes(bin.capacity, *dtypes))
    _launch(_filling_kernel(*dtypes), teams, left, right, out, has_columns)


def filling_bytes(capacity: int, index_dtype: DType, dtype: DType) -> int:
    """The table, a sum for each of its slots, and a list of the columns with its length."""
    return capacity * (3 * index_dtype.itemsize + 2 * dtype.itemsize) + _COUNTER_BYTES


def _teams_for(bin: Bin, right: Matrix, nbytes: int) -> _Teams:
    """A team has a lane for each entry of an average right row, and more for a large table."""
    average_row = len(right.indices) // (len(right.indptr) - 1)
    lanes = lanes_for(max(average_row, bin.capacity // _ENTRIES_PER_LANE))
    return _Teams(bin.rows, len(bin.rows), lanes, nbytes, bin.capacity)


def _launch(kernel: Kernel, teams: _Teams, *arguments: object) -> None:
    """Put as many teams in a block as its threads and its shared memory allow."""
    together = min(BLOCK // teams.lanes, SHARED_BYTES // teams.nbytes)
    block, nbytes = together * teams.lanes, together * teams.nbytes
    kernel.launch(teams.size * teams.lanes, teams, *arguments, block=block, shared=nbytes)


@device_function
def _claim(table: _Table, column: int) -> tuple[int, bool]:
    """The slot of `column`, and whether it is new there."""
    slot = column * _GOLDEN_RATIO >> 16
    while True:
        slot &= table.slots - 1
        held = compare_and_swap(table.columns, slot, _VACANT, column)
        if held == _VACANT or held == column:  # noqa: SIM109
            return slot, held == _VACANT
        slot += 1


@device_function
def _assign(array: Array, first: int, last: int, step: int, value: int) -> None:
    """`array[first:last:step] = value`."""
    while first < last:
        array[first] = value
        first += step


@device_function
def _sort(columns: Array, count: int, member: int, lanes: int) -> None:
    """A bitonic sort of columns that are padded to a power of two."""
    size, span = 1, 2
    while size < count:
        size <<= 1
    while span <= size:
        stride = span >> 1
        while stride:
            pair = member
            while pair < size >> 1:
                low = np.uint32(2 * pair - (pair & (stride - 1)))
                first, second = columns[low], columns[low + stride]
                if (first > second) == (low & span == 0):
                    columns[low], columns[low + stride] = second, first
                pair += lanes
            cuda.syncwarp(group_mask(lanes))
            stride >>= 1
        span <<= 1


@device_function
def _is_new(column: int, product: int, table: _Table) -> bool:
    return _claim(table, column)[1]


_count_new_columns = walker(_is_new, None)


@kernel_factory
def _counting_kernel(index_dtype: DType) -> Kernel:
    Column = index_dtype.type

    @Kernel
    def count_light_rows(teams: _Teams, left: Matrix, right: Matrix, counts: Array) -> None:
        """Add the number of distinct columns in each team's row of `left @ right` to `counts`."""
        lanes = teams.lanes
        team, member = divmod(cuda.grid(1), lanes)
        if team >= teams.size:
            return
        row = teams.rows[team]
        table = _Table(shared(Column, cuda.threadIdx.x // lanes * teams.nbytes), 2 * teams.capacity)
        _assign(table.columns, member, table.slots, lanes, _VACANT)
        cuda.syncwarp(group_mask(lanes))
        entries = Entries(int(left.indptr[row]), int(left.indptr[row + 1]), 1)
        found = _count_new_columns(lanes, left, entries, right, None, table)
        if found:
            atomic_add(counts, row, found)

    return count_light_rows


@kernel_factory
def _filling_kernel(index_dtype: DType, dtype: DType) -> Kernel:
    Column, Element, Total = index_dtype.type, dtype.type, total_dtype(dtype).type
    column_bytes, element_bytes = index_dtype.itemsize, dtype.itemsize
    padding = int(np.iinfo(index_dtype).max)  # sorts after every column

    @device_function
    def add(column: int, product: Scalar, sums: _Sums) -> int:
        slot, is_new = _claim(sums.table, column)
        sums.totals[slot] = Element((Total(0) if is_new else Total(sums.totals[slot])) + product)
        if is_new:
            sums.listed[atomic_add(sums.length, 0, 1)] = column
        return 0

    add_products = walker(add, total_dtype(dtype))

    @Kernel
    def fill_light_rows(
        teams: _Teams, left: Matrix, right: Matrix, out: Matrix, has_columns: bool
    ) -> None:
        """Write each team's row of `left @ right` to `out`, which may have its columns already."""
        lanes, slots = teams.lanes, 2 * teams.capacity
        team, member = divmod(cuda.grid(1), lanes)
        if team >= teams.size:
            return
        row, totals_at = teams.rows[team], cuda.threadIdx.x // lanes * teams.nbytes
        table_at = totals_at + slots * element_bytes
        totals, table = shared(Element, totals_at), _Table(shared(Column, table_at), slots)
        listed = shared(Column, table_at + slots * column_bytes)
        length = shared(np.int32, totals_at + teams.nbytes - _COUNTER_BYTES)
        _assign(table.columns, member, slots, lanes, _VACANT)
        _assign(listed, member, teams.capacity, lanes, padding)
        _assign(length, member, 1, lanes, 0)
        cuda.syncwarp(group_mask(lanes))

        entries = Entries(int(left.indptr[row]), int(left.indptr[row + 1]), 1)
        add_products(lanes, left, entries, right, None, _Sums(table, totals, listed, length))

        first, count = out.indptr[row], length[0]
        if not has_columns:
            _sort(listed, count, member, lanes)
        while member < count:
            column = out.indices[first + member] if has_columns else listed[member]
            if not has_columns:
                out.indices[first + member] = column
            out.values[first + member] = totals[_claim(table, column)[0]]
            member += lanes

    return fill_light_rows
