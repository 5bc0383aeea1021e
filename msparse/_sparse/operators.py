"""A sparse tensor's `+`, `-`, `*` and `/`, with a sparse tensor, a dense one or a scalar."""

from typing import Any, TypeGuard

from msparse._core.autograd.graph import is_recording
from msparse._core.handles import AnySparse, Dense, Sparse, Tensor, wrap, wrap_like
from msparse._core.operands import as_dense
from msparse._core.patterns.pattern import Pattern
from msparse._dense import pointwise as dense
from msparse._dense.pointwise.promotion import plain_number
from msparse._dense.shapes.layout import reshape
from msparse._dense.shapes.reading import get_item
from msparse._sparse import arithmetic
from msparse._sparse.densify import to_dense
from msparse._sparse.entries import gathered
from msparse._sparse.formats import coalesced


def add(sparse: AnySparse, other: Any) -> AnySparse | Tensor:
    if isinstance(other, Sparse):
        return arithmetic.add(sparse, other)
    return _shifted(dense.add, sparse, other)


def subtract(sparse: AnySparse, other: Any) -> AnySparse | Tensor:
    if isinstance(other, Sparse):
        return arithmetic.subtract(sparse, other)
    return _shifted(dense.sub, sparse, other)


def subtract_from(sparse: AnySparse, other: Any) -> AnySparse | Tensor:
    return _shifted(lambda own, minuend: dense.sub(minuend, own), sparse, other)


def multiply(sparse: AnySparse, other: Any) -> AnySparse:
    if isinstance(other, Sparse):
        return arithmetic.multiply(sparse, other)
    return _on_stored(dense.mul, sparse, other)


def divide(sparse: AnySparse, other: Any) -> AnySparse:
    if isinstance(other, Sparse):
        return arithmetic.divide(sparse, other)
    return _on_stored(dense.div, sparse, other)


def divide_into(sparse: Sparse, other: Any) -> Tensor:
    """`other / sparse`, which is dense."""
    other = operand(other, sparse)
    if not has_axes(other):
        raise TypeError("a scalar divided by a sparse tensor is dense: call to_dense() first")
    require_shape(other, sparse._pattern)
    return dense.div(other, to_dense(sparse))


def masked(tensor: Dense, mask: AnySparse) -> AnySparse:
    """The elements of `tensor` that lie where `mask` has entries."""
    require_shape(tensor, mask._pattern)
    pattern = coalesced(mask)._pattern
    return wrap_like(mask, at_pattern(tensor, pattern), pattern)


def at_pattern(tensor: Dense, pattern: Pattern) -> Tensor:
    """What `tensor` holds at each entry. Axes that it broadcasts along are not expanded."""
    shape = tensor._array.shape
    extents = (1,) * (len(pattern.shape) - len(shape)) + shape
    if len(extents) > len(pattern.shape) or any(
        extent not in (1, full) for extent, full in zip(extents, pattern.shape, strict=True)
    ):
        raise ValueError(f"shape {shape} does not broadcast to the sparse shape {pattern.shape}")
    indexed = [axis for axis, full in enumerate(pattern.sparse_shape) if extents[axis] == full]
    dense_extents = extents[pattern.sparse_ndim :]
    if not indexed:
        return reshape(tensor, (1, *dense_extents))
    table = reshape(tensor, (*(extents[axis] for axis in indexed), *dense_extents))
    coordinates = pattern.coordinates()
    if len(indexed) == 1:
        return gathered(table, coordinates[indexed[0]])
    return get_item(table, tuple(wrap(coordinates[axis]) for axis in indexed))


def at_values(data: Any, sparse: Sparse) -> Tensor | complex:
    """A scalar, or what a dense operand holds at each entry."""
    other = operand(data, sparse)
    return at_pattern(other, sparse._pattern) if has_axes(other) else other


def operand(data: Any, sparse: Sparse) -> Tensor | complex:
    """A Python number or a Tensor. A list goes straight to the dtype of the operation."""
    if isinstance(number := plain_number(data), int | float | complex):
        return number
    return as_dense(data, "the dense operand", sparse._pattern.device, sparse._values.dtype)


def has_axes(operand: Any) -> TypeGuard[Tensor]:
    return isinstance(operand, Dense) and operand._array.ndim > 0


def require_shape(tensor: Dense, pattern: Pattern) -> None:
    if (shape := tensor._array.shape) != pattern.shape:
        raise ValueError(f"the dense operand must have the shape {pattern.shape}, not {shape}")


def _on_stored(function: Any, sparse: AnySparse, operand: Any) -> AnySparse:
    sparse = coalesced(sparse)
    return wrap_like(sparse, function(sparse._values, at_values(operand, sparse)))


def _shifted(add_or_sub: Any, sparse: AnySparse, other: Any) -> AnySparse | Tensor:
    other = operand(other, sparse)
    if has_axes(other):
        require_shape(other, sparse._pattern)
        return add_or_sub(to_dense(sparse), other)
    if other != 0 or is_recording(other):  # 0 is let through for the built-in `sum`
        raise ValueError(
            "adding or subtracting a scalar other than a constant 0 would make a sparse tensor "
            "dense: call to_dense() first, or change its values"
        )
    return _on_stored(add_or_sub, sparse, other)
