"""Incomplete LU factorisation with no fill, a level at a time, with a warp for each row."""

from typing import Any

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.triangle import Triangle
from msparse.kernels_cuda.compiler.launching import kernel_factory
from msparse.kernels_cuda.runtime import WARP, cuda, device_function, kernel
from msparse.kernels_cuda.solving.division import divide_for
from msparse.kernels_cuda.solving.levels import stages
from msparse.kernels_cuda.warp import WHOLE_WARP, lower_bound


def factorize(
    lower: Triangle, lower_values: Array, upper: CSRIndex, upper_values: Array, is_hermitian: bool
) -> None:
    """Overwrite a matrix's two parts with its factors. Rows of `upper` start with their pivots.

    A row that used its mirror image would have to search for it, so `is_hermitian` saves nothing.
    """
    parts = lower.indptr, lower.indices, lower_values, upper.indptr, upper.indices, upper_values
    eliminate = _elimination_kernel(upper_values.dtype)
    for first, last, threads in stages(lower, WARP):
        eliminate.launch(threads, first, last, lower.bounds, lower.rows, *parts)


@device_function
def _subtract_shared(factor: Any, source_row: Any, target_row: Any) -> None:
    """`target -= factor * source`, where both store. Lanes walk the shorter, and search."""
    _, sources, source_start, source_end = source_row
    _, targets, start, end = target_row
    walks_source = source_end - source_start < end - start
    walked, _, entry, last = source_row if walks_source else target_row
    searched, _, low, high = target_row if walks_source else source_row
    entry += cuda.laneid
    while entry < last:
        found = lower_bound(searched, low, high, walked[entry])
        if found < high and searched[found] == walked[entry]:
            source, target = (entry, found) if walks_source else (found, entry)
            targets[target] -= factor * sources[source]
        entry += WARP


@kernel_factory
def _elimination_kernel(dtype: DType) -> Any:
    divide = divide_for(dtype)

    @kernel
    def eliminate(
        level: int,
        last_level: int,
        bounds: Array,
        rows: Array,
        lower_indptr: Array,
        lower_indices: Array,
        lower_values: Array,
        indptr: Array,
        indices: Array,
        values: Array,
    ) -> None:
        while level < last_level:
            slot = bounds[level] + cuda.grid(1) // WARP
            while slot < bounds[level + 1]:
                row = rows[slot]
                entry, end = int(lower_indptr[row]), int(lower_indptr[row + 1])
                right = indices, values, int(indptr[row]), int(indptr[row + 1])
                while entry < end:
                    above = lower_indices[entry]
                    pivot = int(indptr[above])
                    factor = divide(lower_values[entry], values[pivot])
                    source = indices, values, pivot + 1, int(indptr[above + 1])
                    _subtract_shared(factor, source, (lower_indices, lower_values, entry + 1, end))
                    _subtract_shared(factor, source, right)
                    cuda.syncwarp(WHOLE_WARP)
                    if cuda.laneid == 0:
                        lower_values[entry] = factor
                    entry += 1
                slot += cuda.gridsize(1) // WARP
            cuda.syncthreads()
            level += 1

    return eliminate
