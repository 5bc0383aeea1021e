"""MindSpore's operations along the rows of a CSR tensor."""

from numpy.typing import DTypeLike

from msparse._core.scoping import scoped
from msparse._primitives.softmax import softmax
from msparse._tensors.csr import CSRTensor
from msparse._tensors.dense import Tensor
from msparse._tensors.mapping import require_format
from msparse._tensors.sparse import DenseLike


@scoped
def csr_softmax(logits: CSRTensor, dtype: DTypeLike | None = None) -> CSRTensor:
    """The softmax of each row's stored entries, after a cast to `dtype` if that is given."""
    require_format(logits, CSRTensor, "csr_softmax")
    return softmax(logits if dtype is None else logits.to(dtype=dtype), -1)


def csr_mv(csr_tensor: CSRTensor, dense: DenseLike) -> Tensor:
    """The product with a dense vector: shape (N, 1) gives (M, 1), and (N,) gives (M,)."""
    require_format(csr_tensor, CSRTensor, "csr_mv")
    return csr_tensor.mv(dense)


def csr_reduce_sum(csr_tensor: CSRTensor, axis: int) -> Tensor:
    """Dense sums along `axis`, which stays with size 1."""
    require_format(csr_tensor, CSRTensor, "csr_reduce_sum")
    return csr_tensor.sum(axis)
