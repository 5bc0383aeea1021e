"""The values of a sparse product whose pattern is known.

A team takes the entries of a left row one after another and shares out each right row. Its
columns are distinct, so no two threads meet, and every sum is added in the same order.
"""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse.kernels_cuda.runtime import BLOCK, cuda, kernel, kernel_factory
from msparse.kernels_cuda.warp import barrier_for, lower_bound, total_dtype

VALUES_PER_THREAD = 8  # with their columns, at most 40 KiB of shared memory a block


@kernel_factory
def values_kernel(dtype: DType, team: int, is_shared: bool) -> Any:
    Element, Total, barrier = dtype.type, total_dtype(dtype).type, barrier_for(team)
    shared_slots = VALUES_PER_THREAD * BLOCK

    @kernel
    def add_values(
        rows: Array,
        indptr: Array,
        indices: Array,
        values: Array,
        right_indptr: Array,
        right_indices: Array,
        right_values: Array,
        out_indptr: Array,
        out_indices: Array,
        out_values: Array,
    ) -> None:
        turn, member = cuda.grid(1) // team, cuda.threadIdx.x % team
        if turn >= len(rows):
            return
        row = rows[turn]
        first = np.int64(out_indptr[row])
        count = out_indptr[row + 1] - first
        if is_shared:
            columns = cuda.shared.array(shared_slots, np.int32)
            totals = cuda.shared.array(shared_slots, Element)
            base = (cuda.threadIdx.x - member) * VALUES_PER_THREAD
        else:
            columns, totals, base = out_indices, out_values, first
        for slot in range(member, count, team):
            totals[base + slot] = Element(0)
            if is_shared:
                columns[base + slot] = out_indices[first + slot]
        barrier()

        for entry in range(indptr[row], indptr[row + 1]):
            inner, value = indices[entry], Total(values[entry])
            for k in range(right_indptr[inner] + member, right_indptr[inner + 1], team):
                slot = lower_bound(columns, base, base + count, right_indices[k])
                totals[slot] = Element(Total(totals[slot]) + value * Total(right_values[k]))
            barrier()

        if is_shared:
            for slot in range(member, count, team):
                out_values[first + slot] = totals[base + slot]

    return add_values
