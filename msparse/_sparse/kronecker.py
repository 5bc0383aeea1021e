"""The Kronecker product of two matrices."""

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.shapes import as_shape
from msparse._core.autograd.graph import is_recording
from msparse._core.backends import in_dtype, require_device
from msparse._core.handles import Sparse, SparseTensor, wrap, wrap_matrix, wrap_sparse
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._dense import pointwise as dense
from msparse._sparse import formats


def kronecker(left: Sparse, right: Sparse, format: type[Pattern] | None) -> SparseTensor:
    """The product. Without a `format`, it is CSR if `left` is, and otherwise COO."""
    require_device(right._values._array, left._pattern.device, "the right operand")
    is_csr = (format or type(left._pattern)) is CSRPattern
    left, right = (formats.one_matrix(factor, "kron") for factor in (left, right))
    outer, inner = left._pattern, right._pattern
    shape = as_shape([a * b for a, b in zip(outer.shape, inner.shape, strict=True)])
    index_dtype = dtypes.promote(outer.index_dtype, inner.index_dtype)
    dtype = dtypes.promote(left._values.dtype, right._values.dtype)
    is_plain = dtype.kind in "iuf" and not is_recording(left._values, right._values)
    if is_csr and is_plain and outer.nnz and inner.nnz:
        outer.kernels.require_room((outer.nnz * inner.nnz + shape[0], 2), dtypes.int64)
        first, second = (_as_factor(each, dtype) for each in (left, right))
        csr, products = outer.kernels.kronecker(*first, *second)
        return wrap_matrix(csr, wrap(in_dtype(products, dtype)), index_dtype)

    outer.kernels.require_room((outer.nnz, inner.nnz, 4), dtypes.int64)
    coordinates = []
    for axis in 0, 1:
        blocks = outer.coordinates()[axis].astype(position_dtype(shape[axis]))
        corners = blocks * inner.shape[axis] if outer.nnz else blocks
        coordinates.append((corners[:, None] + inner.coordinates()[axis]).reshape(-1))
    values = dense.mul(left._values.unsqueeze(1), right._values).reshape(outer.nnz * inner.nnz)
    listed = wrap_sparse(COOPattern.widened(coordinates, shape, index_dtype), values)
    # Within each row, the columns are in order already.
    return formats.as_csr(listed) if is_csr else formats.coalesced(listed)


def _as_factor(sparse: Sparse, dtype: DType) -> tuple[CSRIndex, Array]:
    matrix = formats.as_csr(sparse)
    values = in_dtype(in_dtype(matrix._values._array, dtype), dtypes.arithmetic_dtype(dtype))
    return matrix._pattern.csr, values
