"""Keeping the largest stored entries of each row."""

from msparse._base import dtypes
from msparse._base.arrays import DType
from msparse._base.shapes import as_integer
from msparse._core.backends import in_dtype
from msparse._core.handles import Sparse, SparseTensor
from msparse._sparse import formats
from msparse._sparse.softmax import lines_along


def topk(sparse: Sparse, k: int) -> SparseTensor:
    """The `k` largest entries along the last axis. The result may share the values."""
    k = checked_count(k, sparse._values.dtype)
    sparse = formats.without_dense_axes(formats.coalesced(sparse))
    pattern = sparse._pattern
    rows, _ = lines_along(pattern, pattern.sparse_ndim - 1)
    values = in_dtype(sparse._values._array, dtypes.comparison_dtype(sparse._values.dtype))
    is_top = pattern.kernels.top_mask(rows.indptr, values, min(k, pattern.nnz), True)
    return formats.filtered(sparse, is_top)


def checked_count(k: int, dtype: DType) -> int:
    if (count := as_integer(k, "k")) < 0:
        raise ValueError(f"k must be at least 0, not {count}")
    if dtype.kind == "c":
        raise TypeError(f"the largest entries need real numbers: {dtype} has no order")
    return count
