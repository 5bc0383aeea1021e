"""Paddle's products."""

from typing import Any, TypeVar, overload

from msparse._base.dtypes import arithmetic_dtype, bool_, float16, promote
from msparse._core.backends import kernels_of
from msparse._core.handles import DenseLike, Sparse, wrap
from msparse._core.operands import as_dense, as_number, is_python_data, require_format
from msparse._core.scoping import scoped
from msparse._dense.pointwise import where
from msparse._sparse import formats
from msparse._sparse.products.partial import masked_dense_product, masked_product, top_products
from msparse._sparse.products.times_dense import dense_operand
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.classes import COOTensor, CSRTensor

_Mask = TypeVar("_Mask", CSRTensor, COOTensor)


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

    `y` is dense, or sparse in the format of `x`, and so is the result. The `@` operator also
    broadcasts and mixes formats.

    Examples:
        >>> import msparse as ms
        >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
        >>> ms.sparse.matmul(A, [[1.0], [10.0]]).tolist()
        [[1.0], [32.0]]
    """
    require_format(CSRTensor, COOTensor, x=x)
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


def mv(x: CSRTensor | COOTensor, vec: DenseLike, name: str | None = None) -> Tensor:
    """Multiply shapes (M, N) and (N,), which gives (M,)."""
    require_format(CSRTensor, COOTensor, x=x)
    vector = dense_operand(vec, x)
    if x.ndim != 2 or vector.ndim != 1:
        raise ValueError(f"mv takes shapes (M, N) and (N,), not {x.shape} and {vector.shape}")
    return x.mv(vector)


@scoped
def addmm(
    input: DenseLike | CSRTensor | COOTensor,
    x: CSRTensor | COOTensor,
    y: DenseLike | CSRTensor | COOTensor,
    beta: complex = 1.0,
    alpha: complex = 1.0,
    name: str | None = None,
) -> Any:
    """`beta * input + alpha * matmul(x, y)`, where `input` has the product's class and shape."""
    beta, alpha = as_number(beta, "beta"), as_number(alpha, "alpha")
    require_format(CSRTensor, COOTensor, x=x)
    right: Any = y if isinstance(y, SparseTensor) else dense_operand(y, x)
    dtype = promote(x.dtype, right.dtype)
    left, right = (_term(factor.to(arithmetic_dtype(dtype)), alpha != 0) for factor in (x, right))
    product: Any = matmul(left, right)
    if isinstance(product, Tensor):
        input = as_dense(input, "input", product.device, dtype)
    elif not isinstance(input, SparseTensor) or input._FORMAT is not product._FORMAT:
        raise TypeError(
            f"input must be a {type(product).__name__}, as x @ y is, not {type(input).__name__}"
        )
    if input.shape != product.shape:
        raise ValueError(f"input has shape {input.shape}, but x @ y has shape {product.shape}")
    total = _term(input.to(arithmetic_dtype(input.dtype)), beta) + _term(product, alpha)
    is_half = promote(dtype, input.dtype) == float16 and total.dtype.kind == "f"
    return total.to(float16) if is_half else total


def _term(tensor: Any, factor: complex) -> Any:
    """`factor * tensor` as in BLAS: 0 and 1 keep the dtype, and 0 times NaN is 0."""
    if factor == 1:
        return tensor
    if isinstance(tensor, SparseTensor):
        merged = formats.coalesced(tensor)
        return merged.with_values(_term(merged.values, factor))
    if factor == 0:
        return where(wrap(kernels_of(tensor._array).zeros((), bool_)), tensor, False)
    return tensor * factor


@scoped
def masked_matmul(
    x: DenseLike | SparseTensor, y: DenseLike | SparseTensor, mask: _Mask, name: str | None = None
) -> _Mask:
    """`x @ y` at the positions that `mask` stores, whatever its values, in the format of `mask`.

    With one (M, N) mask, shapes (H, M, K) and (H, K, N) give H heads: shape (M, N, H), with values
    of shape (nnz, H).

    Args:
        x: Dense or sparse, of shape (*, M, K). Only dense factors give heads.
        y: Dense or sparse as `x` is, of shape (*, K, N).
        mask: A CSRTensor or a COOTensor of shape (*, M, N).
        name: Ignored.

    Examples:
        >>> import msparse as ms
        >>> x, y = ms.tensor([[1.0], [2.0]]), ms.tensor([[3.0, 4.0]])
        >>> ms.sparse.masked_matmul(x, y, ms.sparse.eye(2)).to_dense().tolist()
        [[3.0, 0.0], [0.0, 8.0]]
    """
    require_format(CSRTensor, COOTensor, mask=mask)
    if isinstance(x, SparseTensor) and isinstance(y, SparseTensor):
        return masked_product(x, y, mask)
    if is_python_data(x) and not is_python_data(y):
        right = as_dense(y, "y", mask.device)
        left = as_dense(x, "x", mask.device, right.dtype)
    else:
        left = as_dense(x, "x", mask.device)
        right = as_dense(y, "y", mask.device, left.dtype)
    return masked_dense_product(left, right, mask)


@scoped
def topk_matmul(
    A: SparseTensor, B: SparseTensor, k: int, threshold: float | None = None
) -> SparseTensor:
    """`(A @ B).topk(k)` for two sparse matrices, without ever holding their whole product.

    With a `threshold`, only entries above it are kept.

    Examples:
        >>> import msparse as ms
        >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
        >>> ms.sparse.topk_matmul(A, A, 1).to_dense().tolist()
        [[1.0, 0.0], [0.0, 9.0]]
    """
    require_format(Sparse, A=A, B=B)
    return top_products(A, B, k, threshold)
