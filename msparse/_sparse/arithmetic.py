"""Elementwise arithmetic of two sparse tensors. A result has the left operand's format."""

import math
from collections.abc import Callable
from typing import Any, cast

from msparse._base import dtypes
from msparse._base.arrays import Array, as_rows, position_dtype
from msparse._base.shapes import broadcasts_to
from msparse._core.autograd.graph import is_recording
from msparse._core.backends import in_dtype, require_device
from msparse._core.construction import dense_from
from msparse._core.handles import AnySparse, Operand, Sparse, Tensor, wrap, wrap_like
from msparse._core.patterns import rearrange
from msparse._core.patterns.coordinates import unravel
from msparse._core.patterns.pattern import COOPattern, RowPattern
from msparse._dense import pointwise as dense
from msparse._dense.pointwise.promotion import plain_number
from msparse._dense.shapes.layout import reshape
from msparse._sparse import formats
from msparse._sparse.conversions import to_dense
from msparse._sparse.entries import picked, placed
from msparse._sparse.indexing.elements import elements_at
from msparse._sparse.kronecker import kronecker
from msparse._sparse.union import Union, laid_out, merged_by_row, merges_by_row, union


def add(left: AnySparse, right: Sparse) -> AnySparse:
    return _combined(dense.add, *aligned(left, right, "add"))


def subtract(left: AnySparse, right: Sparse) -> AnySparse:
    return _combined(dense.sub, *aligned(left, right, "subtract"))


def add_scaled(left: AnySparse, right: Sparse, alpha: Operand, beta: Operand) -> AnySparse:
    """`alpha * left + beta * right`, scaled in the dtype of the sum."""
    left, right = aligned(left, right, "add")
    dtype, terms = dtypes.promote(left._values.dtype, right._values.dtype), []
    for term, factor, name in ((left, alpha, "alpha"), (right, beta, "beta")):
        values = dense_from(term._values, dtype, None, copy=False)
        terms.append(wrap_like(left, dense.mul(values, _single(factor, name)), term._pattern))
    return _combined(dense.add, *terms)


def add_above(left: AnySparse, right: Sparse, threshold: Tensor | complex) -> AnySparse:
    """The sum, without the shared entries whose magnitude is below `threshold` throughout."""
    threshold = _single(threshold, "thresh")
    threshold = threshold if isinstance(threshold, int | float | complex) else threshold.item()
    if isinstance(threshold, complex):
        raise TypeError(f"thresh must be real, not {threshold}")
    if threshold <= 0:
        return add(left, right)
    left, right = aligned(left, right, "add")
    pattern, in_left, in_right = both = union(left._pattern, right._pattern)
    sums, xp = dense.add(*_on_union(left, right, both)), pattern.kernels.xp
    numbers = as_rows(sums._array)
    if numbers.dtype.kind not in "fc":  # the lowest integer has no absolute value in its dtype
        numbers = in_dtype(numbers, dtypes.float64)
    is_small = (xp.absolute(numbers) < threshold).all(axis=1)
    return formats.filtered(wrap_like(left, sums, pattern), ~(is_small & in_left & in_right))


def multiply(left: AnySparse, right: Sparse) -> AnySparse:
    """The product, stored on the union. An entry that one side lacks is 0, even beside NaN."""
    left, right = aligned(left, right, "multiply")
    if left._pattern is right._pattern:
        return wrap_like(left, dense.mul(left._values, right._values))
    both = union(left._pattern, right._pattern)
    shared = both.pattern.kernels.true_positions(both.in_left & both.in_right)
    products = placed(_shared_products(left, right, both, shared), shared, both.pattern.nnz)
    return wrap_like(left, products, both.pattern)


def intersected(left: Sparse, right: Sparse) -> Sparse:
    """The product, where both have entries. Either may broadcast, and a row may meet a column."""
    require_device(right._values._array, left._pattern.device, "the right operand")
    first, second = left._pattern.shape, right._pattern.shape
    if first == second:
        return _aligned_intersection(*aligned(left, right, "multiply"))
    if broadcasts_to(second, first):
        return _broadcast_intersection(left, right)
    if broadcasts_to(first, second):
        return formats.csr_or_coo(_broadcast_intersection(right, left), type(left._pattern))
    if len(first) == len(second) == 2 and 1 in (first[0], second[0]) and 1 in (first[1], second[1]):
        return kronecker(left, right, None)
    raise ValueError(f"cannot multiply sparse tensors of shapes {first} and {second}")


def _aligned_intersection(left: Sparse, right: Sparse) -> Sparse:
    if left._pattern is not right._pattern and (plain := plain_values(left, right)):
        operands = left._pattern, plain[0], right._pattern, plain[1]
        pattern, products = merged_by_row(left._pattern.kernels.intersect, *operands)
        return wrap_like(left, wrap(products), pattern)
    both = union(left._pattern, right._pattern)
    pattern, shared, _ = rearrange.filtering(both.pattern, both.in_left & both.in_right)
    if shared is None:
        return wrap_like(left, dense.mul(left._values, right._values), pattern)
    return wrap_like(left, _shared_products(left, right, both, shared), pattern)


def _broadcast_intersection(whole: Sparse, factors: Sparse) -> Sparse:
    """The product with `factors`, which broadcast to the shape of `whole`."""
    whole, factors = (formats.without_dense_axes(formats.coalesced(it)) for it in (whole, factors))
    kernels, shape = whole._pattern.kernels, factors._pattern.shape

    def at_entries(source: Sparse, sparse: Sparse) -> Tensor:
        axes = zip(sparse._pattern.coordinates()[-len(shape) :], shape, strict=True)
        return elements_at(source, [at.astype(dtypes.int64) * (size > 1) for at, size in axes], ())

    marks = wrap_like(factors, wrap(kernels.xp.ones(factors._pattern.nnz, bool)))
    kept = formats.filtered(whole, at_entries(marks, whole)._array)
    return wrap_like(kept, dense.mul(kept._values, at_entries(factors, kept)))


def _shared_products(left: Sparse, right: Sparse, both: Union, shared: Array) -> Tensor:
    """The products at those entries of the union that both operands have."""
    rank = both.pattern.kernels.trues_before
    return dense.mul(
        picked(left._values, rank(both.in_left, shared)),
        picked(right._values, rank(both.in_right, shared)),
    )


def on_union(function: Callable[..., Tensor], left: AnySparse, right: Sparse) -> AnySparse:
    """A dense function of the two operands, wherever either has an entry."""
    left, right = aligned(left, right, "combine")
    both = union(left._pattern, right._pattern)
    return wrap_like(left, function(*_on_union(left, right, both)), both.pattern)


def divide(left: AnySparse, right: Sparse) -> AnySparse:
    """The quotient. It stores every cell, because absent over absent is NaN."""
    _require_match(left, right, "divide")
    model = left._pattern
    cells = math.prod(model.sparse_shape)
    dense_bytes = 3 * math.prod(model.shape) * max(left._values.itemsize, right._values.itemsize)
    index_bytes = (model.sparse_ndim + 1) * cells * position_dtype(cells).itemsize
    model.kernels.require_bytes(dense_bytes + index_bytes, "a quotient, which stores every cell,")
    quotients = dense.div(to_dense(left), to_dense(right))
    every_cell = model.kernels.xp.arange(cells, dtype=position_dtype(cells))
    index_dtype = dtypes.promote(model.index_dtype, right._pattern.index_dtype)
    full = model.from_sorted(unravel(every_cell, model.sparse_shape), model.shape, index_dtype)
    return wrap_like(left, reshape(quotients, (cells, *model.entry_shape)), full)


def _require_match(left: Sparse, right: Sparse, verb: str) -> None:
    require_device(right._values._array, left._pattern.device, "the right operand")
    if left._pattern.shape != right._pattern.shape:
        shapes = f"{left._pattern.shape} and {right._pattern.shape}"
        raise ValueError(f"cannot {verb} sparse tensors of different shapes, {shapes}")


def aligned(left: AnySparse, right: Sparse, verb: str) -> tuple[AnySparse, Sparse]:
    """Both coalesced, in the left format, and with the larger number of sparse axes."""
    _require_match(left, right, verb)
    sparse_ndim = max(left._pattern.sparse_ndim, right._pattern.sparse_ndim)
    format = type(left._pattern)
    if format is RowPattern and sparse_ndim > 1:
        format = COOPattern
    first, second = (laid_out(each, format, sparse_ndim) for each in (left, right))
    return cast(AnySparse, first), second


def _combined(add_or_sub: Callable[..., Tensor], left: AnySparse, right: Sparse) -> AnySparse:
    pattern, other = left._pattern, right._pattern
    if pattern is other:
        return wrap_like(left, add_or_sub(left._values, right._values), pattern)
    if plain := plain_values(left, right):
        (first, second), dtype = plain, plain[0].dtype
        second = second if add_or_sub is dense.add else dtype.type(0) - second
        merged, sums = merged_by_row(pattern.kernels.merge, pattern, first, other, second)
        return wrap_like(left, wrap(sums), merged)
    both = union(pattern, other)
    return wrap_like(left, add_or_sub(*_on_union(left, right, both)), both.pattern)


def plain_values(left: Sparse, right: Sparse) -> list[Array] | None:
    """The values of two aligned tensors in one dtype, if a single kernel can combine them."""
    dtype = dtypes.promote(left._values.dtype, right._values.dtype)
    is_plain = not (left._pattern.entry_shape or is_recording(left._values, right._values))
    if is_plain and dtype.kind != "b" and merges_by_row(left._pattern, right._pattern):
        return [in_dtype(term._values._array, dtype) for term in (left, right)]
    return None


def _on_union(left: Sparse, right: Sparse, both: Union) -> tuple[Tensor, Tensor]:
    """The values of each operand on the union's pattern."""
    where, count = both.pattern.kernels.true_positions, both.pattern.nnz
    return (
        placed(left._values, where(both.in_left), count),
        placed(right._values, where(both.in_right), count),
    )


def _single(data: Any, name: str) -> Tensor | complex:
    """A number, or a tensor with no axes from one with a single element."""
    if isinstance(number := plain_number(data), int | float | complex):
        return number
    if isinstance(data, Sparse) or not hasattr(data, "shape"):
        raise TypeError(f"{name} must be a number or a dense Tensor, not {type(data).__name__}")
    if math.prod(data.shape) != 1:
        raise ValueError(f"{name} must hold one number, not shape {data.shape}")
    return reshape(data, ())
