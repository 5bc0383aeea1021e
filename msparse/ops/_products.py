"""MindSpore's products of a CSR tensor, and its softmax and sums."""

from typing import cast

from numpy.typing import DTypeLike

from msparse._core.handles import DenseLike
from msparse._core.operands import require_format
from msparse._core.scoping import scoped
from msparse._sparse import formats
from msparse._sparse.products.times_sparse import sparse_times_sparse
from msparse._sparse.softmax import softmax
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.csr import CSRTensor


@scoped
def csr_mm(
    a: CSRTensor,
    b: CSRTensor,
    trans_a: bool = False,
    trans_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> CSRTensor:
    """`a @ b`, with either factor first transposed, or else transposed and conjugated."""
    left, right = _factor("a", a, trans_a, adjoint_a), _factor("b", b, trans_b, adjoint_b)
    return cast(CSRTensor, sparse_times_sparse(left, right))


def _factor(name: str, matrix: CSRTensor, trans: bool, adjoint: bool) -> SparseTensor:
    require_format(CSRTensor, **{name: matrix})
    for kind, flag in (("trans", trans), ("adjoint", adjoint)):
        if not isinstance(flag, bool):
            raise TypeError(f"{kind}_{name} must be a bool, not {flag!r}")
    if trans and adjoint:
        raise ValueError(f"adjoint_{name} transposes already, so trans_{name} must be False")
    return matrix._adjoint() if adjoint else formats.transposed(matrix) if trans else matrix


@scoped
def csr_softmax(logits: CSRTensor, dtype: DTypeLike | None = None) -> CSRTensor:
    """The softmax of each row's stored entries, after a cast to `dtype` if that is given."""
    require_format(CSRTensor, logits=logits)
    return softmax(logits if dtype is None else logits.to(dtype=dtype), -1)


def csr_mv(csr_tensor: CSRTensor, dense: DenseLike) -> Tensor:
    """The product with a dense vector: shape (N, 1) gives (M, 1), and (N,) gives (M,)."""
    require_format(CSRTensor, csr_tensor=csr_tensor)
    return csr_tensor.mv(dense)


def csr_reduce_sum(csr_tensor: CSRTensor, axis: int) -> Tensor:
    """Dense sums along `axis`, which stays with size 1."""
    require_format(CSRTensor, csr_tensor=csr_tensor)
    return csr_tensor.sum(axis)
