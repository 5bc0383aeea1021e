"""Operations that give each entry new coordinates."""

import math
from collections.abc import Sequence

from msparse._base import dtypes
from msparse._base.arrays import DType, Shape, position_dtype
from msparse._base.shapes import as_axis, as_integer, as_shape
from msparse._core.handles import Dense, Sparse, SparseTensor, wrap_sparse
from msparse._core.patterns.coordinates import Coordinates, divided
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern, RowPattern
from msparse._sparse import formats


def assembled(
    format: type[Pattern],
    coordinates: Coordinates,
    values: Dense,
    sparse_shape: Shape,
    index_dtype: DType = dtypes.int32,
) -> SparseTensor:
    """A coalesced tensor in `format`, or COO if that cannot have so many sparse axes.

    It shares `values` if they are in order.
    """
    shape = (*sparse_shape, *values._array.shape[1:])
    listing = RowPattern if format is RowPattern and len(coordinates) == 1 else COOPattern
    pattern = listing.widened(coordinates, shape, index_dtype)
    result = formats.coalesced(wrap_sparse(pattern, values))
    return formats.as_csr(result) if format is CSRPattern and len(coordinates) > 1 else result


def assembled_like(
    like: Pattern, coordinates: Coordinates, values: Dense, sparse_shape: Shape
) -> SparseTensor:
    return assembled(type(like), coordinates, values, sparse_shape, like.index_dtype)


def with_new_axes(sparse: Sparse, axes: list[int], format: type[Pattern]) -> SparseTensor:
    """Axes of size 1 at these rising positions. They are sparse, unless among dense ones."""
    like, values = sparse._pattern, sparse._values
    coordinates, shape = list(like.coordinates()), list(like.sparse_shape)
    for axis in axes:
        if like.entry_shape and axis >= len(shape):
            values = values.unsqueeze(axis - len(shape) + 1)
            continue
        if axis == len(shape) > 1:
            format = COOPattern  # CSR would need a row pointer for every cell
        coordinates.insert(axis, like.kernels.zeros((like.nnz,), dtypes.int32))
        shape.insert(axis, 1)
    return assembled(format, coordinates, values, tuple(shape), like.index_dtype)


def permuted(sparse: Sparse, permutation: Sequence[int]) -> SparseTensor:
    """Axis `i` of the result is axis `permutation[i]`."""
    like, shape = sparse._pattern, sparse._pattern.shape
    order = [as_axis(axis, len(shape)) for axis in permutation]
    if sorted(order) != list(range(len(shape))):
        raise ValueError(f"{permutation} is not a permutation of {len(shape)} axes")
    count = like.sparse_ndim
    if count > 1 and order == [*range(count - 2), count - 1, count - 2, *range(count, len(shape))]:
        return formats.transposed(sparse)
    if max(order[:count]) >= count:
        sparse, count = formats.without_dense_axes(sparse), len(shape)
    coordinates = sparse._pattern.coordinates()
    values = sparse._values.permute([0, *(axis - count + 1 for axis in order[count:])])
    moved = [coordinates[axis] for axis in order[:count]]
    return assembled_like(like, moved, values, tuple(shape[axis] for axis in order[:count]))


def reshaped(sparse: Sparse, extents: Sequence[int]) -> SparseTensor:
    """The same elements in row-major order. Dense axes stay dense if the new shape ends in them."""
    like = sparse._pattern
    shape = _resolved_shape(extents, like.shape)
    count = len(shape) - len(like.entry_shape)
    least = 2 if isinstance(like, CSRPattern) else 1
    if count < least or shape[count:] != like.entry_shape or 0 in like.entry_shape:
        sparse, count = formats.without_dense_axes(sparse), len(shape)
    coordinates = _regrouped(sparse._pattern, shape[:count])
    if isinstance(like, CSRPattern) and count > 1 and sparse._pattern.is_canonical:
        index_dtype = dtypes.index_dtype_for(max(shape[:count]) - 1, like.index_dtype)
        return wrap_sparse(CSRPattern.from_sorted(coordinates, shape, index_dtype), sparse._values)
    return assembled_like(like, coordinates, sparse._values, shape[:count])


def _resolved_shape(extents: Sequence[int], old: Shape) -> Shape:
    """Paddle's rules: -1 is inferred, and 0 copies the extent of that axis."""
    given = [as_integer(extent, "each extent of a shape") for extent in extents]
    shape = [old[axis] if n == 0 and axis < len(old) else n for axis, n in enumerate(given)]
    if shape.count(-1) == 1 and (others := -math.prod(shape)) > 0:
        shape[shape.index(-1)] = math.prod(old) // others
    if not shape or min(shape) < 0 or math.prod(shape) != math.prod(old):
        raise ValueError(f"cannot reshape a sparse tensor of shape {old} to {tuple(given)}")
    return as_shape(shape)


def _regrouped(pattern: Pattern, shape: Shape) -> Coordinates:
    """Coordinates in `shape`. Only axes that must merge do, so huge shapes rarely overflow."""
    dtype = position_dtype(math.prod(pattern.sparse_shape))
    origin = pattern.kernels.zeros((pattern.nnz,), dtype)
    if not pattern.nnz:
        return [origin] * len(shape)
    carried, span = origin, 1
    unread = list(zip(pattern.coordinates(), pattern.sparse_shape, strict=True))
    coordinates = []
    for extent in reversed(shape):
        while span % extent:
            positions, old_extent = unread.pop()
            if span * old_extent >= 2**63:
                raise ValueError(
                    f"reshaping {pattern.sparse_shape} to {shape} merges axes "
                    "into more than 2**63 - 1 cells"
                )
            positions = positions.astype(dtype, copy=False)
            carried = positions * span + carried if span > 1 else positions
            span *= old_extent
        span //= extent
        carried, positions = divided(carried, extent) if span > 1 else (origin, carried)
        coordinates.append(positions)
    return coordinates[::-1]
