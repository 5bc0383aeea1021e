"""Convolution and max pooling, with their gradients."""

import functools
from typing import cast

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.csr_index import CSRIndex
from msparse._core.autograd.graph import gradient_rule, record, unchanged
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import COOTensor, Sparse, Tensor, wrap, wrap_sparse
from msparse._sparse.convolution.pairs import Points, pairs_of, points_of, pools_of
from msparse._sparse.convolution.windows import Window
from msparse._sparse.formats import coalesced


def convolution(
    x: Sparse, weight: Tensor, bias: Tensor | None, window: Window, is_submanifold: bool
) -> COOTensor:
    x = coalesced(x)
    points, values = points_of(x._pattern), x._values
    operands = [values, weight] if bias is None else [values, weight, bias]
    dtype = functools.reduce(dtypes.promote, (each.dtype for each in operands))
    if dtype.kind != "f":
        raise TypeError(f"a convolution needs real floats, not {dtype}: use astype first")
    targets, sources, outputs = pairs_of(points, window, is_submanifold)
    arrays, working = (each._array for each in operands), dtypes.arithmetic_dtype(dtype)
    result = wrap(in_dtype(convolved(targets, sources, working, *arrays), dtype))
    record(
        result,
        (values, _features_gradient, targets, sources, weight),
        (weight, _weight_gradient, targets, sources, values, weight.shape),
        (bias, unchanged),
    )
    return _at(outputs or points, result)


def _at(points: Points, values: Tensor) -> COOTensor:
    return cast(COOTensor, wrap_sparse(points.with_channels(values.shape[1]), values))


def convolved(
    targets: CSRIndex,
    sources: CSRIndex,
    dtype: DType,
    x: Array,
    weight: Array,
    bias: Array | None = None,
) -> Array:
    """The features at the targets. `weight` may have any axes for the offsets."""
    kernels, channels = kernels_of(x), weight.shape[-2:]
    bias = kernels.zeros(channels[1:], dtype) if bias is None else in_dtype(bias, dtype)
    if not (targets.nnz and weight.size):
        return kernels.zeros((targets.columns, channels[1]), dtype) + bias
    weights = in_dtype(weight, dtype).reshape(targets.rows, *channels)
    return kernels.convolve(targets, sources, in_dtype(x, dtype), weights, bias)


def correlated(
    targets: CSRIndex, sources: CSRIndex, dtype: DType, x: Array, gradient: Array
) -> Array:
    """The gradient of the weights, with one axis for the offsets."""
    kernels = kernels_of(x)
    if not (targets.nnz and x.size and gradient.size):
        return kernels.zeros((targets.rows, x.shape[1], gradient.shape[1]), dtype)
    return kernels.convolution_weights(
        targets, sources, in_dtype(x, dtype), in_dtype(gradient, dtype)
    )


@gradient_rule
def _features_gradient(
    gradient: Array, targets: CSRIndex, sources: CSRIndex, weight: Array
) -> Array:
    dtype = dtypes.arithmetic_dtype(gradient.dtype)
    return convolved(sources, targets, dtype, gradient, weight.swapaxes(-1, -2))


@gradient_rule
def _weight_gradient(
    gradient: Array, targets: CSRIndex, sources: CSRIndex, x: Array, shape: Shape
) -> Array:
    dtype = dtypes.arithmetic_dtype(gradient.dtype)
    return correlated(targets, sources, dtype, x, gradient).reshape(shape)


def max_pooling(x: Sparse, window: Window) -> COOTensor:
    x = coalesced(x)
    (members, outputs), values = pools_of(points_of(x._pattern), window), x._values
    ones = wrap(members.kernels.xp.ones(members.nnz, values.dtype))
    return _at(outputs, wrap_sparse(members, ones).mm(values, reduce="max"))
