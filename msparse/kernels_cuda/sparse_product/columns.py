"""The pattern of a sparse product: a team collects a row's columns in a hash table."""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse.kernels_cuda.runtime import BLOCK, WARP, cuda, device_function, kernel, kernel_factory
from msparse.kernels_cuda.warp import barrier_for

COLUMNS_PER_THREAD = 16  # in shared tables that stay half empty: 32 KiB a block
_VACANT = -1
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # spreads columns that share their low bits
_HASH_SHIFT = np.uint64(31)


@device_function
def _insert(table: Array, base: int, size: int, column: Any, vacant: Any) -> bool:
    """Add `column` to `table[base:base + size]`, and return whether it is new there."""
    slot = np.int64((np.uint64(column) * _GOLDEN_RATIO) >> _HASH_SHIFT)
    while True:
        slot &= size - 1
        held = table[base + slot]
        if held == vacant:
            held = cuda.atomic.cas(table, base + slot, vacant, column)
        if held == vacant or held == column:  # noqa: SIM109
            return held == vacant
        slot += 1


@kernel_factory
def columns_kernel(index_dtype: DType, team: int, is_shared: bool, lists: bool) -> Any:
    """A kernel that counts the distinct columns of rows or, if `lists`, writes them in order."""
    Column, barrier = index_dtype.type, barrier_for(team)
    vacant, beyond = Column(_VACANT), Column(np.iinfo(index_dtype).max)
    teams_per_block, shared_slots = BLOCK // team, 2 * COLUMNS_PER_THREAD * BLOCK
    reach = 8 if team <= WARP else WARP  # the threads that read one row of the right operand

    @device_function
    def sort(table: Array, base: int, size: int, member: int) -> None:
        """A bitonic sort of a power of two."""
        span = 2
        while span <= size:
            stride = span >> 1
            while stride:
                for pair in range(member, size >> 1, team):
                    low = 2 * pair - (pair & (stride - 1))
                    first, second = table[base + low], table[base + low + stride]
                    if (first > second) == (low & span == 0):
                        table[base + low], table[base + low + stride] = second, first
                barrier()
                stride >>= 1
            span <<= 1

    @kernel
    def find_columns(
        rows: Array,
        bounds: Array,
        indptr: Array,
        indices: Array,
        right_indptr: Array,
        right_indices: Array,
        tables: Array,
        table_slots: int,
        out: Array,
        listed: Array,
    ) -> None:
        own_team, member = cuda.threadIdx.x // team, cuda.threadIdx.x % team
        found = cuda.shared.array(teams_per_block, Column)
        if is_shared:
            table = cuda.shared.array(shared_slots, Column)
            base = own_team * (shared_slots // teams_per_block)
        else:
            table, base = tables, cuda.blockIdx.x * table_slots

        for turn in range(cuda.grid(1) // team, len(rows), cuda.gridsize(1) // team):
            row, size = rows[turn], 2
            while size < 2 * bounds[row]:
                size <<= 1
            for slot in range(member, size, team):
                table[base + slot] = vacant
            if member == 0:
                found[own_team] = 0
            barrier()

            for entry in range(indptr[row] + member // reach, indptr[row + 1], team // reach):
                inner = indices[entry]
                for k in range(
                    right_indptr[inner] + member % reach, right_indptr[inner + 1], reach
                ):
                    if _insert(table, base, size, right_indices[k], vacant):
                        position = cuda.atomic.add(found, own_team, 1)
                        if lists:
                            listed[out[row] + position] = right_indices[k]
            barrier()

            if lists:
                first, count = out[row], bounds[row]
                for slot in range(member, size >> 1, team):
                    table[base + slot] = listed[first + slot] if slot < count else beyond
                barrier()
                sort(table, base, size >> 1, member)
                for slot in range(member, count, team):
                    listed[first + slot] = table[base + slot]
            elif member == 0:
                out[row] = found[own_team]
            barrier()

    return find_columns
