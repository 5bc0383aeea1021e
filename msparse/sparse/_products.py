"""Paddle's products."""

from typing import overload

from msparse._primitives.dense_products import dense_operand
from msparse._tensors.coo import COOTensor
from msparse._tensors.csr import CSRTensor
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import DenseLike, SparseTensor


@overload
def matmul(x: CSRTensor | COOTensor, y: DenseLike, name: str | None = None) -> Tensor: ...
@overload
def matmul(x: CSRTensor, y: CSRTensor, name: str | None = None) -> CSRTensor: ...
@overload
def matmul(x: COOTensor, y: COOTensor, name: str | None = None) -> COOTensor: ...
def matmul(
    x: CSRTensor | COOTensor, y: DenseLike | SparseTensor, name: str | None = None
) -> Tensor | SparseTensor:
    """Multiply shapes (*, M, K) and (*, K, N), where the batch axes `*` are equal.

    CSR or COO times dense is dense, CSR times CSR is CSR, and COO times COO is COO. The `@`
    operator also broadcasts and mixes formats. `name` is ignored.
    """
    if not isinstance(x, CSRTensor | COOTensor):
        raise TypeError(f"x must be a CSRTensor or a COOTensor, not {type(x).__name__}")
    right = y if isinstance(y, SparseTensor) else dense_operand(y, x)
    if isinstance(right, SparseTensor) and right._FORMAT is not x._FORMAT:
        names = f"{type(x).__name__} by a {type(y).__name__}"
        raise TypeError(f"matmul cannot multiply a {names}: use @, which mixes formats")
    if right.ndim < 2 or x.shape[:-2] != right.shape[:-2]:
        raise ValueError(
            f"matmul needs matrices with equal batch axes, not shapes {x.shape} and {right.shape}: "
            "use @ to broadcast"
        )
    return x @ right
