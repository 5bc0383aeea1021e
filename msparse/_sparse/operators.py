"""A sparse tensor's elementwise operators, with a sparse tensor, a dense one or a scalar."""

from collections.abc import Callable
from functools import partial
from typing import TypeGuard

from msparse._base.shapes import broadcasts_to
from msparse._core.autograd.graph import is_recording
from msparse._core.handles import AnySparse, Dense, Operand, Sparse, Tensor, wrap, wrap_like
from msparse._core.operands import as_dense
from msparse._core.patterns.pattern import Pattern
from msparse._dense import pointwise as dense
from msparse._dense.pointwise.promotion import plain_number
from msparse._dense.shapes.layout import reshape
from msparse._dense.shapes.reading import get_item
from msparse._sparse import arithmetic
from msparse._sparse.conversions import to_dense
from msparse._sparse.entries import gathered
from msparse._sparse.formats import coalesced, without_zeros
from msparse._sparse.union import merged_by_row


def add(sparse: AnySparse, other: Sparse | Operand) -> AnySparse | Tensor:
    if isinstance(other, Sparse):
        return arithmetic.add(sparse, other)
    return _shifted(dense.add, sparse, other)


def subtract(sparse: AnySparse, other: Sparse | Operand) -> AnySparse | Tensor:
    if isinstance(other, Sparse):
        return arithmetic.subtract(sparse, other)
    return _shifted(dense.sub, sparse, other)


def subtract_from(sparse: AnySparse, other: Operand) -> AnySparse | Tensor:
    return _shifted(lambda own, minuend: dense.sub(minuend, own), sparse, other)


def multiply(sparse: AnySparse, other: Sparse | Operand) -> AnySparse:
    if isinstance(other, Sparse):
        return arithmetic.multiply(sparse, other)
    return _on_stored(dense.mul, sparse, other)


def divide(sparse: AnySparse, other: Sparse | Operand) -> AnySparse:
    if isinstance(other, Sparse):
        return arithmetic.divide(sparse, other)
    return _on_stored(dense.div, sparse, other)


def divide_into(sparse: Sparse, other: Operand) -> Tensor:
    """`other / sparse`, which is dense."""
    other = _operand(other, sparse)
    if not _has_axes(other):
        raise TypeError("a scalar divided by a sparse tensor is dense: call to_dense() first")
    _require_shape(other, sparse._pattern)
    return dense.div(other, to_dense(sparse))


def masked(tensor: Dense, mask: AnySparse) -> AnySparse:
    """The elements of `tensor` that lie where `mask` has entries."""
    _require_shape(tensor, mask._pattern)
    pattern = coalesced(mask)._pattern
    return wrap_like(mask, at_pattern(tensor, pattern), pattern)


def at_pattern(tensor: Dense, pattern: Pattern) -> Tensor:
    """What `tensor` holds at each entry. Axes that it broadcasts along are not expanded."""
    shape = tensor._array.shape
    if not broadcasts_to(shape, pattern.shape):
        raise ValueError(f"shape {shape} does not broadcast to the sparse shape {pattern.shape}")
    extents = (1,) * (len(pattern.shape) - len(shape)) + shape
    indexed = [axis for axis, full in enumerate(pattern.sparse_shape) if extents[axis] == full]
    dense_extents = extents[pattern.sparse_ndim :]
    if not indexed:
        return reshape(tensor, (1, *dense_extents))
    table = reshape(tensor, (*(extents[axis] for axis in indexed), *dense_extents))
    coordinates = pattern.coordinates()
    if len(indexed) == 1:
        return gathered(table, coordinates[indexed[0]])
    return get_item(table, tuple(wrap(coordinates[axis]) for axis in indexed))


def at_values(data: object, sparse: Sparse) -> Tensor | complex:
    """A scalar, or what a dense operand holds at each entry."""
    other = _operand(data, sparse)
    return at_pattern(other, sparse._pattern) if _has_axes(other) else other


def _operand(data: object, sparse: Sparse) -> Tensor | complex:
    """A Python number or a Tensor. A list goes straight to the dtype of the operation."""
    if isinstance(number := plain_number(data), int | float | complex):
        return number
    return as_dense(data, "the dense operand", sparse._pattern.device, sparse._values.dtype)


def _has_axes(operand: object) -> TypeGuard[Tensor]:
    return isinstance(operand, Dense) and operand._array.ndim > 0


def _require_shape(tensor: Dense, pattern: Pattern) -> None:
    if (shape := tensor._array.shape) != pattern.shape:
        raise ValueError(f"the dense operand must have the shape {pattern.shape}, not {shape}")


def _on_stored(function: Callable[..., Tensor], sparse: AnySparse, other: object) -> AnySparse:
    sparse = coalesced(sparse)
    return wrap_like(sparse, function(sparse._values, at_values(other, sparse)))


def _shifted(
    add_or_sub: Callable[..., Tensor], sparse: AnySparse, other: Operand
) -> AnySparse | Tensor:
    other = _operand(other, sparse)
    if _has_axes(other):
        _require_shape(other, sparse._pattern)
        return add_or_sub(to_dense(sparse), other)
    if other != 0 or is_recording(other):  # the built-in `sum` starts by adding 0
        raise ValueError(
            "adding or subtracting a scalar other than a constant 0 would make a sparse tensor "
            "dense: call to_dense() first, or change its values"
        )
    return _on_stored(add_or_sub, sparse, other)


def combined(
    function: Callable[..., Tensor], sparse: AnySparse, other: Sparse | Operand
) -> AnySparse | Tensor:
    """`function` of `sparse` and a scalar or a tensor of its shape. Dense if `other` is."""
    if isinstance(other, Sparse):
        _require_zero(function.__name__, function(_zero(sparse), _zero(other)))
        return arithmetic.on_union(function, sparse, other)
    other = _operand(other, sparse)
    if _has_axes(other):
        _require_shape(other, sparse._pattern)
        return function(to_dense(sparse), other)
    return _mapped(function, sparse, other)


def compared(
    function: Callable[..., Tensor], sparse: Sparse, other: Sparse | Operand
) -> Sparse | Tensor:
    """Compare. A sparse result stores only the true entries, so it can serve as a mask."""
    if isinstance(other, Sparse) and function in (dense.gt, dense.lt, dense.ne):
        function(_zero(sparse), _zero(other))  # refuses dtypes that have no order
        left, right = arithmetic.aligned(sparse, other, "compare")
        is_exact = left._values.dtype == right._values.dtype
        if is_exact and (plain := arithmetic.plain_values(left, right)):
            first, second = (left._pattern, plain[0]), (right._pattern, plain[1])
            operands = (*second, *first) if function is dense.lt else (*first, *second)
            compare = partial(left._pattern.kernels.compare, any_difference=function is dense.ne)
            pattern, trues = merged_by_row(compare, *operands)
            return wrap_like(left, wrap(trues), pattern)
    result = combined(function, sparse, other)
    return without_zeros(result) if isinstance(result, Sparse) else result


def power(sparse: AnySparse, exponent: Operand) -> AnySparse:
    return _mapped(dense.pow, sparse, _scalar(exponent, sparse, "the exponent"))


def clamped(sparse: AnySparse, low: Operand | None, high: Operand | None) -> AnySparse:
    bounds = (None if it is None else _scalar(it, sparse, "a bound") for it in (low, high))
    return _mapped(dense.clamp, sparse, *bounds)


def _mapped(
    function: Callable[..., Tensor], sparse: AnySparse, *scalars: Tensor | complex | None
) -> AnySparse:
    _require_zero(function.__name__, function(_zero(sparse), *scalars))
    sparse = coalesced(sparse)
    return wrap_like(sparse, function(sparse._values, *scalars))


def _scalar(data: object, sparse: Sparse, what: str) -> Tensor | complex:
    if isinstance(data, Sparse) or _has_axes(scalar := _operand(data, sparse)):
        raise TypeError(f"{what} must be a scalar, not a {type(data).__name__} with axes")
    return scalar


def _zero(sparse: Sparse) -> Tensor:
    return wrap(sparse._pattern.kernels.zeros((1,), sparse._values.dtype))


def _require_zero(name: str, of_absent: Tensor) -> None:
    if (found := of_absent.detach().item()) != 0:
        raise ValueError(
            f"{name} gives {found} for an absent entry, which would make a sparse tensor dense: "
            "call to_dense() first, or change its values"
        )
