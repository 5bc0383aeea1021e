"""Paddle's activations, attention, convolution and pooling."""

import math

from msparse._base.arrays import Shape
from msparse._core.handles import AnySparse, DenseLike, Sparse
from msparse._core.operands import as_dense, as_kept, require_format
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table
from msparse._dense.pointwise.promotion import as_real, as_tensors
from msparse._sparse.attention import attention as masked_attention
from msparse._sparse.convolution import layers, windows
from msparse._sparse.convolution.windows import Padding, PerAxis
from msparse._sparse.pointwise import mapped
from msparse._sparse.softmax import softmax as stored_softmax
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse.classes import COOTensor, CSRTensor
from msparse.sparse._paddle import unary

relu = unary(table.RELU)
relu6 = unary(table.RELU6)


@scoped
def leaky_relu(x: AnySparse, negative_slope: float = 0.01, name: str | None = None) -> AnySparse:
    """Each stored value, times `negative_slope` if it is negative."""
    slope = as_real(negative_slope, "negative_slope")
    if not math.isfinite(slope):
        raise ValueError(f"negative_slope must be finite, not {slope}")
    return mapped(table.LEAKY_RELU, x, slope)


@scoped
def softmax(x: AnySparse, axis: int = -1, name: str | None = None) -> AnySparse:
    """The softmax of the stored entries along `axis`. Absent entries take no part.

    Args:
        x: A sparse tensor.
        axis: A negative one counts back from the last sparse axis, if there are two or more. So
            with shape (M, N, H) and values of shape (nnz, H), each of the H heads is normalised
            along each row.
        name: Ignored.

    Returns:
        A coalesced tensor in the format of `x`.

    Examples:
        >>> import msparse as ms
        >>> A = ms.tensor([[5.0, 0.0], [2.0, 2.0]]).to_csr()
        >>> ms.sparse.nn.functional.softmax(A).to_dense().tolist()
        [[1.0, 0.0], [0.5, 0.5]]
    """
    require_format(Sparse, x=x)
    return stored_softmax(x, axis)


@scoped
def attention(
    query: DenseLike,
    key: DenseLike,
    value: DenseLike,
    sparse_mask: CSRTensor | COOTensor,
    key_padding_mask: DenseLike | None = None,
    attn_mask: DenseLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`softmax(query @ key.T / sqrt(E)) @ value`, where a query sees only the keys of a mask.

    Args:
        query: Shape (batch, heads, L, E).
        key: Shape (batch, heads, S, E).
        value: Shape (batch, heads, S, V).
        sparse_mask: Shape (L, S), or (batch * heads, L, S) with a matrix for each head. A query
            sees the keys that its row stores, whatever their values.
        key_padding_mask: Shape (batch, S). A zero or False hides that key from its sequence.
        attn_mask: Shape (L, S). A zero or False hides that key from that query.
        name: Ignored.

    Returns:
        Shape (batch, heads, L, V), with zeros for a query that sees no key.

    Examples:
        >>> import msparse as ms
        >>> x, value = ms.ones(1, 1, 2, 4), ms.tensor([[[[2.0], [4.0]]]])
        >>> causal = ms.tensor([[1, 0], [1, 1]]).to_csr()
        >>> ms.sparse.nn.functional.attention(x, x, value, causal).tolist()
        [[[[2.0], [3.0]]]]
    """
    require_format(CSRTensor, COOTensor, sparse_mask=sparse_mask)
    device = sparse_mask.device
    query, key, value = as_tensors([("query", query), ("key", key), ("value", value)], device)
    padding, pairs = (
        None if mask is None else as_dense(mask, what, device)
        for what, mask in (("key_padding_mask", key_padding_mask), ("attn_mask", attn_mask))
    )
    return masked_attention(query, key, value, sparse_mask._pattern, padding, pairs)


@scoped
def conv3d(
    x: COOTensor,
    weight: DenseLike,
    bias: DenseLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> COOTensor:
    """The convolution of `x`, coalesced, and stored wherever the kernel meets a stored point.

    Args:
        x: Of shape (batch, depth, height, width, channels), with the channels as its dense axis.
        weight: Of shape (depth, height, width, channels in, channels out).
        bias: Added at each point that the result stores.
        stride, dilation: One number, or one for each axis.
        padding: One number, one for each axis, one for each end of each, "SAME" or "VALID".
        groups: It must be 1, as in Paddle.

    Examples:
        >>> import msparse as ms
        >>> x = ms.COOTensor([[0, 0, 0, 1]], [[5.0]], (1, 1, 1, 4, 1))
        >>> weight = ms.tensor([1.0, 2.0]).reshape(1, 1, 2, 1, 1)
        >>> ms.sparse.nn.functional.conv3d(x, weight).to_dense().flatten().tolist()
        [10.0, 5.0, 0.0]
    """
    return _convolution(3, x, weight, bias, stride, padding, dilation, groups, is_submanifold=False)


@scoped
def subm_conv3d(
    x: COOTensor,
    weight: DenseLike,
    bias: DenseLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> COOTensor:
    """`conv3d` at just the points that `x` stores, with the kernel centred on each.

    As in Paddle, `stride` and `padding` have no effect.
    """
    return _convolution(3, x, weight, bias, stride, padding, dilation, groups, is_submanifold=True)


@scoped
def conv2d(
    x: COOTensor,
    weight: DenseLike,
    bias: DenseLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> COOTensor:
    """`conv3d` for an `x` of shape (batch, height, width, channels)."""
    return _convolution(2, x, weight, bias, stride, padding, dilation, groups, is_submanifold=False)


@scoped
def subm_conv2d(
    x: COOTensor,
    weight: DenseLike,
    bias: DenseLike | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> COOTensor:
    """`subm_conv3d` for an `x` of shape (batch, height, width, channels)."""
    return _convolution(2, x, weight, bias, stride, padding, dilation, groups, is_submanifold=True)


@scoped
def max_pool3d(
    x: COOTensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
) -> COOTensor:
    """The largest stored value of each channel, in each window that holds a stored point.

    Args:
        x: As for `conv3d`. A point that it does not store takes no part.
        kernel_size: One number, or one for each axis.
        stride: By default `kernel_size`.
        padding: As for `conv3d`.
        ceil_mode: Keep a last window that passes the end of an axis.
    """
    grid, sizes = _grid_of(x, 3), windows.per_axis(kernel_size, "kernel_size", 3)
    stride = sizes if stride is None else stride
    return layers.max_pooling(x, windows.sliding(grid, sizes, stride, padding, 1, bool(ceil_mode)))


def _convolution(
    ndim: int,
    x: COOTensor,
    weight: DenseLike,
    bias: DenseLike | None,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    is_submanifold: bool,
) -> COOTensor:
    grid, weight = _grid_of(x, ndim), as_kept(weight, "weight", x.device, x.dtype)
    if groups != 1:
        raise ValueError(f"groups must be 1, not {groups}")
    if weight.ndim != ndim + 2 or weight.shape[-2] != x.shape[-1] or 0 in weight.shape[:ndim]:
        raise ValueError(
            f"weight must have shape (*kernel, {x.shape[-1]}, channels out), for a kernel with "
            f"{ndim} axes, not {weight.shape}"
        )
    bias = None if bias is None else as_kept(bias, "bias", weight.device, weight.dtype)
    if bias is not None and bias.shape != weight.shape[-1:]:
        raise ValueError(f"bias must have shape {weight.shape[-1:]}, not {bias.shape}")
    sizes = weight.shape[:ndim]
    if is_submanifold:
        return layers.convolution(x, weight, bias, windows.centred(grid, sizes, dilation), True)
    window = windows.sliding(grid, sizes, stride, padding, dilation)
    return layers.convolution(x, weight, bias, window, False)


def _grid_of(x: COOTensor, ndim: int) -> Shape:
    require_format(COOTensor, x=x)
    if (x.ndim, x._pattern.sparse_ndim) != (ndim + 2, ndim + 1):
        raise ValueError(
            f"x must have {ndim + 1} sparse axes, for the batch and the grid, and then a dense one "
            f"for the channels. It has shape {x.shape}, with {x._pattern.sparse_ndim} sparse axes"
        )
    return x.shape[1:-1]
