"""The one choice between the kernels for a vector and those for a matrix."""

from msparse._base.arrays import Array, Scale
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse._core.backends import kernels_of


def times_columns(
    matrix: CSRIndex,
    values: Array,
    dense: Array,
    out: Array | None = None,
    scale: Scale = None,
    optimized_mv: BoundMV | None = None,
    *,
    order: Array | None = None,
) -> Array:
    """`matrix @ dense` for a 2-D `dense`, where the matrix holds `values[order]`."""
    kernels = kernels_of(dense)
    if out is None:
        out = kernels.empty((matrix.rows, dense.shape[1]), dense.dtype)
    if dense.shape[1] > 1:
        kernels.mm(
            matrix, values if order is None else kernels.gather(values, order), dense, out, scale
        )
    elif optimized_mv:
        optimized_mv(dense[:, 0], out[:, 0], scale)
    else:
        kernels.mv(matrix, values, order, dense[:, 0], out[:, 0], scale)
    return out
