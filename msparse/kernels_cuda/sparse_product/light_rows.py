"""Rows of a sparse product that fit in a hash table in shared memory. Each takes part of a warp."""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse.kernels_cuda.compiler.intrinsics import atomic_add, compare_and_swap, shared
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.runtime import BLOCK, SHARED_BYTES, cuda, device_function, kernel
from msparse.kernels_cuda.sparse_product.bins import Bin
from msparse.kernels_cuda.sparse_product.walking import walker
from msparse.kernels_cuda.warp import group_mask, lanes_for, total_dtype

_VACANT = -1
_GOLDEN_RATIO = 0x9E3779B1  # spreads columns that share their low bits
_ENTRIES_PER_LANE = 8
_COUNTER_BYTES = 16  # keeps the next team's memory aligned


def count(bin: Bin, right: CSRIndex, arguments: tuple[Any, ...]) -> None:
    table_bytes = 2 * bin.capacity * right.indices.itemsize  # it stays half empty
    _launch(_counting_kernel(right.indices.dtype), bin, table_bytes, right, arguments)


def fill(bin: Bin, right: CSRIndex, dtype: DType, arguments: tuple[Any, ...]) -> None:
    nbytes = filling_bytes(bin.capacity, right.indices.dtype, dtype)
    _launch(_filling_kernel(right.indices.dtype, dtype), bin, nbytes, right, arguments)


def filling_bytes(capacity: int, index_dtype: DType, dtype: DType) -> int:
    """The table, a sum for each of its slots, and a list of the columns with its length."""
    return capacity * (3 * index_dtype.itemsize + 2 * dtype.itemsize) + _COUNTER_BYTES


def _launch(
    run: Kernel, bin: Bin, team_bytes: int, right: CSRIndex, arguments: tuple[Any, ...]
) -> None:
    """A team has a lane for each entry of an average right row, and more for a large table."""
    team = lanes_for(max(right.nnz // right.rows, bin.capacity // _ENTRIES_PER_LANE))
    teams, row_count = min(BLOCK // team, SHARED_BYTES // team_bytes), len(bin.rows)
    arguments = bin.rows, row_count, team, team_bytes, bin.capacity, *arguments
    run.launch(row_count * team, *arguments, block=teams * team, shared=teams * team_bytes)


@device_function
def _claim(table: Array, slots: int, column: int) -> tuple[int, bool]:
    """The slot of `column`, and whether it is new there."""
    slot = column * _GOLDEN_RATIO >> 16
    while True:
        slot &= slots - 1
        held = compare_and_swap(table, slot, _VACANT, column)
        if held == _VACANT or held == column:  # noqa: SIM109
            return slot, held == _VACANT
        slot += 1


@device_function
def _spread(array: Array, first: int, last: int, step: int, value: int) -> None:
    while first < last:
        array[first] = value
        first += step


@device_function
def _sort(columns: Array, count: int, member: int, team: int) -> None:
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
                pair += team
            cuda.syncwarp(group_mask(team))
            stride >>= 1
        span <<= 1


@kernel_factory
def _counting_kernel(index_dtype: DType) -> Any:
    Column = index_dtype.type

    @device_function
    def note(column: int, product: int, state: Any) -> bool:
        return _claim(state[0], state[1], column)[1]

    walk = walker(note, int64)

    @kernel
    def count_light_rows(
        rows: Array,
        row_count: int,
        team: int,
        team_bytes: int,
        capacity: int,
        indptr: Array,
        indices: Array,
        right_indptr: Array,
        right_indices: Array,
        counts: Array,
    ) -> None:
        turn, member = divmod(cuda.grid(1), team)
        if turn >= row_count:
            return
        row, table = rows[turn], shared(Column, cuda.threadIdx.x // team * team_bytes)
        _spread(table, member, 2 * capacity, team, _VACANT)
        cuda.syncwarp(group_mask(team))
        entries = int(indptr[row]), int(indptr[row + 1]), 1
        operands = indices, right_indptr, right_indices
        found = walk(team, entries, operands, None, None, None, (table, 2 * capacity))
        if found:
            atomic_add(counts, row, found)

    return count_light_rows


@kernel_factory
def _filling_kernel(index_dtype: DType, dtype: DType) -> Any:
    Column, Element, Total = index_dtype.type, dtype.type, total_dtype(dtype).type
    column_bytes, element_bytes = index_dtype.itemsize, dtype.itemsize
    beyond = int(np.iinfo(index_dtype).max)

    @device_function
    def add(column: int, product: Any, state: Any) -> int:
        table, slots, totals, listed, length = state
        slot, is_new = _claim(table, slots, column)
        totals[slot] = Element((Total(0) if is_new else Total(totals[slot])) + product)
        if is_new:
            listed[atomic_add(length, 0, 1)] = column
        return 0

    walk = walker(add, total_dtype(dtype))

    @kernel
    def fill_light_rows(
        rows: Array,
        row_count: int,
        team: int,
        team_bytes: int,
        capacity: int,
        indptr: Array,
        indices: Array,
        values: Array,
        right_indptr: Array,
        right_indices: Array,
        right_values: Array,
        out_indptr: Array,
        out_indices: Array,
        out_values: Array,
        has_columns: bool,
    ) -> None:
        turn, member = divmod(cuda.grid(1), team)
        if turn >= row_count:
            return
        row, slots, mask = rows[turn], 2 * capacity, group_mask(team)
        totals_at = cuda.threadIdx.x // team * team_bytes
        table_at = totals_at + slots * element_bytes
        totals, table = shared(Element, totals_at), shared(Column, table_at)
        listed = shared(Column, table_at + slots * column_bytes)
        length = shared(np.int32, totals_at + team_bytes - _COUNTER_BYTES)
        _spread(table, member, slots, team, _VACANT)
        _spread(listed, member, capacity, team, beyond)
        _spread(length, member, 1, team, 0)
        cuda.syncwarp(mask)

        entries = int(indptr[row]), int(indptr[row + 1]), 1
        operands = indices, right_indptr, right_indices
        state = table, slots, totals, listed, length
        walk(team, entries, operands, values, right_values, None, state)

        first, count = out_indptr[row], length[0]
        if not has_columns:
            _sort(listed, count, member, team)
        while member < count:
            column = out_indices[first + member] if has_columns else listed[member]
            if not has_columns:
                out_indices[first + member] = column
            out_values[first + member] = totals[_claim(table, slots, column)[0]]
            member += team

    return fill_light_rows
