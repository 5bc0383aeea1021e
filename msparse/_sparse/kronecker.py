"""The Kronecker product of two matrices."""

from msparse._base import dtypes
from msparse._base.arrays import position_dtype
from msparse._base.shapes import as_shape
from msparse._core.backends import require_device
from msparse._core.handles import Sparse, SparseTensor, wrap_sparse
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._dense import pointwise as dense
from msparse._sparse import formats


def kronecker(left: Sparse, right: Sparse, format: type[Pattern] | None) -> SparseTensor:
    """By default CSR if `left` is, and otherwise COO."""
    require_device(right._values._array, left._pattern.device, "the right operand")
    is_csr = (format or type(left._pattern)) is CSRPattern
    left, right = (formats.one_matrix(factor, "kron") for factor in (left, right))
    outer, inner = left._pattern, right._pattern
    shape = as_shape([a * b for a, b in zip(outer.shape, inner.shape, strict=True)])
    outer.kernels.require_room((outer.nnz, inner.nnz, 4), dtypes.int64)

    coordinates = []
    for axis, (blocks, places) in enumerate(
        zip(outer.coordinates(), inner.coordinates(), strict=True)
    ):
        starts = blocks.astype(position_dtype(shape[axis])) * (
            inner.shape[axis] if outer.nnz else 0
        )
        coordinates.append((starts[:, None] + places).reshape(-1))
    values = dense.mul(left._values.unsqueeze(1), right._values).reshape(outer.nnz * inner.nnz)
    index_dtype = dtypes.promote(outer.index_dtype, inner.index_dtype)
    listed = wrap_sparse(COOPattern.widened(coordinates, shape, index_dtype), values)
    # Within each row, the columns are in order already.
    return formats.as_csr(listed) if is_csr else formats.coalesced(listed)
