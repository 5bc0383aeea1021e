"""Products computed only at the entries of a pattern: what the gradient of stored values needs.

Each entry has its own group of lanes, so long rows of the pattern need no balancing.
"""

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.convert import expand_rows
from msparse.kernels_cuda.matrices import Cells, Matrix, matrix_of
from msparse.kernels_cuda.runtime import cuda
from msparse.kernels_cuda.storage import contiguous, empty
from msparse.kernels_cuda.warp import group_sum_for, lanes_for, lower_bound, total_dtype

_COLUMNS_PER_LANE = 4  # so that a lane has several loads in flight, and the shuffles are fewer


def sddmm(mask: CSRIndex, left: Array, right: Array) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`."""
    return _sample(mask, None, left, right)


def winners_sddmm(mask: CSRIndex, winners: Array, left: Array, right: Array) -> Array:
    """For each entry (i, j), the sum of `left[i] * right[j]` over the columns that it won."""
    return _sample(mask, contiguous(winners), left, right)


def _sample(mask: CSRIndex, winners: Array | None, left: Array, right: Array) -> Array:
    width, out = left.shape[1], empty((mask.nnz,), left.dtype)
    lanes = lanes_for(-(-width // _COLUMNS_PER_LANE))
    _sampling_kernel(out.dtype, lanes).launch(
        mask.nnz * lanes, _cells_of(mask), contiguous(left), contiguous(right), width, winners, out
    )
    return out


def masked_product(
    mask: CSRIndex, left: CSRIndex, left_values: Array, right: CSRIndex, right_values: Array
) -> Array:
    """For each entry (i, j) of `mask`, the sum of `left[i] * right[j]`, for two sparse matrices.

    The rows of both are sorted and free of duplicates.
    """
    out = empty((mask.nnz,), left_values.dtype)
    lanes = lanes_for(right.nnz // max(right.rows, 1))
    factors = matrix_of(left, left_values), matrix_of(right, right_values)
    _masked_kernel(out.dtype, lanes).launch(mask.nnz * lanes, _cells_of(mask), *factors, out)
    return out


def _cells_of(mask: CSRIndex) -> Cells:
    return Cells(mask.plan(expand_rows), mask.indices, mask.nnz)


@kernel_factory
def _sampling_kernel(dtype: DType, lanes: int) -> Kernel:
    Element, Total = dtype.type, total_dtype(dtype).type
    group_sum, stride = group_sum_for(total_dtype(dtype)), lanes * _COLUMNS_PER_LANE

    @Kernel
    def sddmm(
        cells: Cells, left: Array, right: Array, width: int, winners: Array | None, out: Array
    ) -> None:
        """For each cell (i, j), add up `left[i] * right[j]`, or only the columns that it won."""
        entry, lane = divmod(cuda.grid(1), lanes)
        total = Total(0)
        if entry < cells.size:
            left_start, right_start = cells.rows[entry] * width, cells.columns[entry] * width
            for first_column in range(lane, width, stride):
                for slot in range(_COLUMNS_PER_LANE):
                    column = first_column + slot * lanes
                    if column < width:
                        own = left_start + column
                        if winners is None or winners[own] == entry:
                            total += Total(left[own]) * Total(right[right_start + column])
        total = group_sum(total, lanes)
        if entry < cells.size and lane == 0:
            out[entry] = Element(total)

    return sddmm


@kernel_factory
def _masked_kernel(dtype: DType, lanes: int) -> Kernel:
    Element, Total = dtype.type, total_dtype(dtype).type
    group_sum = group_sum_for(total_dtype(dtype))

    @Kernel
    def masked_product(cells: Cells, left: Matrix, right: Matrix, out: Array) -> None:
        """For each cell (i, j), add up `left[i] * right[j]`. Lanes search the left row."""
        entry, lane = divmod(cuda.grid(1), lanes)
        total = Total(0)
        if entry < cells.size:
            row, other_row = cells.rows[entry], cells.columns[entry]
            match, last = int(left.indptr[row]), left.indptr[row + 1]
            for k in range(right.indptr[other_row] + lane, right.indptr[other_row + 1], lanes):
                match = lower_bound(left.indices, match, last, right.indices[k])
                if match < last and left.indices[match] == right.indices[k]:
                    total += Total(left.values[match]) * Total(right.values[k])
        total = group_sum(total, lanes)
        if entry < cells.size and lane == 0:
            out[entry] = Element(total)

    return masked_product
