"""Forward and backward substitution, a level at a time, with a group of lanes for each row."""

from typing import Any

from msparse._base.arrays import Array, DType
from msparse._base.dtypes import bool_
from msparse._base.triangle import Triangle
from msparse.kernels_cuda.compiler.launching import kernel_factory
from msparse.kernels_cuda.runtime import cuda, kernel
from msparse.kernels_cuda.solving.division import divide_for
from msparse.kernels_cuda.solving.levels import stages
from msparse.kernels_cuda.storage import contiguous, empty, zeros
from msparse.kernels_cuda.warp import group_sum_for, lanes_for


def substitute(triangle: Triangle, values: Array, is_unit: bool, b: Array) -> tuple[Array, Array]:
    """The solution for each row of the 2-D `b`, and a flag for whether any pivot was 0."""
    x, is_singular, (systems, size) = empty(b.shape, b.dtype), zeros((1,), bool_), b.shape
    sweep = _sweep_kernel(b.dtype, triangle.is_lower, is_unit)
    lanes = lanes_for(len(values) // max(2 * size, 1))
    order, vectors = (triangle.bounds, triangle.rows), (size, contiguous(b), x, is_singular)
    matrix = triangle.starts, triangle.ends, triangle.indices, contiguous(values)
    for first, last, threads in stages(triangle, lanes):
        sweep.launch(systems * threads, first, last, threads, lanes, *order, *matrix, *vectors)
    return x, is_singular


@kernel_factory
def _sweep_kernel(dtype: DType, is_lower: bool, is_unit: bool) -> Any:
    Number, group_sum, divide = dtype.type, group_sum_for(dtype), divide_for(dtype)

    @kernel
    def sweep(
        level: int,
        last_level: int,
        threads: int,
        lanes: int,
        bounds: Array,
        rows: Array,
        starts: Array,
        ends: Array,
        indices: Array,
        values: Array,
        size: int,
        b: Array,
        x: Array,
        is_singular: Array,
    ) -> None:
        system, thread = divmod(cuda.grid(1), threads)
        group, lane = divmod(thread, lanes)
        origin, groups = system * size, threads // lanes
        while level < last_level:
            first_slot, last_slot = int(bounds[level]), int(bounds[level + 1])
            while first_slot < last_slot:
                has_row, total = first_slot + group < last_slot, Number(0)
                slot = min(first_slot + group, last_slot - 1)
                row, entry, end = rows[slot], lane + starts[slot], ends[slot]
                while has_row and entry < end:
                    total += values[entry] * x[origin + indices[entry]]
                    entry += lanes
                total = group_sum(total, lanes)
                if has_row and lane == 0:
                    total = b[origin + row] - total
                    if not is_unit:
                        pivot = values[end if is_lower else starts[slot] - 1]
                        if pivot == 0:
                            is_singular[0] = True
                        total = divide(total, pivot)
                    x[origin + row] = total
                first_slot += groups
            cuda.syncthreads()
            level += 1

    return sweep
