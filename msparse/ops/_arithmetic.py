"""MindSpore's elementwise arithmetic."""

from collections.abc import Sequence

from msparse._base.shapes import as_shape
from msparse._core.construction import device_of_parts, index_array
from msparse._core.handles import Sparse
from msparse._core.operands import as_dense, require_format
from msparse._core.patterns.validation import checked_csr
from msparse._core.scoping import scoped
from msparse._sparse import arithmetic, operators
from msparse._tensors.dense import DenseLike, Tensor
from msparse._tensors.sparse.coo import COOTensor
from msparse._tensors.sparse.csr import CSRTensor
from msparse._tensors.sparse.row import RowTensor


def csr_add(
    a: CSRTensor, b: CSRTensor, alpha: Tensor | complex, beta: Tensor | complex
) -> CSRTensor:
    """`alpha * a + beta * b`, stored wherever either has an entry."""
    require_format(CSRTensor, a=a)
    return a.add(b, alpha, beta)


def coo_add(x1: COOTensor, x2: COOTensor, thresh: Tensor | float) -> COOTensor:
    """`x1 + x2`, without the entries that both have and whose magnitude is below `thresh`."""
    require_format(COOTensor, x1=x1, x2=x2)
    return x1.add(x2, thresh)


@scoped
def row_tensor_add(x: RowTensor, y: RowTensor) -> RowTensor:
    """`x + y`, with the rows that either has."""
    require_format(RowTensor, x=x, y=y)
    return arithmetic.add(x, y)


@scoped
def csr_mul(x: CSRTensor, y: DenseLike | complex) -> CSRTensor:
    """The stored values of `x` times `y`, which broadcasts to its shape."""
    require_format(CSRTensor, x=x)
    return operators.multiply(x, y)


@scoped
def csr_div(x: CSRTensor, y: DenseLike | complex) -> CSRTensor:
    """The stored values of `x` divided by `y`, which broadcasts to its shape."""
    require_format(CSRTensor, x=x)
    if isinstance(y, Sparse):
        raise TypeError(f"y must be dense or a number, not a {type(y).__name__}")
    return operators.divide(x, y)


@scoped
def csr_gather(
    indptr: DenseLike, indices: DenseLike, dense: DenseLike, sparse_shape: Sequence[int]
) -> Tensor:
    """What `dense` holds at each entry of a CSR pattern, in the order of `indices`."""
    device, shape = device_of_parts(dense, indices, indptr), as_shape(sparse_shape)
    source = as_dense(dense, "dense", device)
    if source.shape != shape:
        raise ValueError(f"dense has shape {source.shape}, but sparse_shape is {shape}")
    pointers = index_array(indptr, "indptr", device)
    columns = index_array(indices, "indices", device)
    return operators.at_pattern(
        source, checked_csr(pointers, columns, shape, (columns.size, *shape[2:]))
    )
