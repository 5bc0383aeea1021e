"""Products of two sparse tensors."""

import math
from typing import Any

import numpy as np

from msparse import _dtypes
from msparse._arrays import DType, Shape, Structure
from msparse._core import rearrange
from msparse._core.backends import kernels_of, require_device
from msparse._core.coordinates import Coordinates, group, take
from msparse._core.graph import record
from msparse._core.handles import Dense, Sparse, wrap, wrap_sparse
from msparse._core.pattern import COOPattern, CSRPattern, Pattern
from msparse._primitives import formats
from msparse._primitives.formats import in_dtype
from msparse._primitives.matrices import Batches, product_batches, require_matrices
from msparse._primitives.product_gradients import masked_left, masked_right

_AFFORDABLE_EXTENT = 1 << 16


def sparse_times_sparse(left: Sparse, right: Sparse) -> Any:
    """`left @ right` with sorted entries: CSR if `left` is, and COO otherwise."""
    require_matrices(left)
    require_matrices(right)
    require_device(right._values._array, left._pattern.device, "the right operand")
    batches = product_batches(left._pattern.shape, right._pattern.shape)
    shape = (*batches.result, left._pattern.shape[-2], right._pattern.shape[-1])
    dtype = _dtypes.promote(left._values._array.dtype, right._values._array.dtype)
    index_dtype = np.promote_types(left._pattern.index_dtype, right._pattern.index_dtype)

    left, right = (formats.elementwise(formats.coalesced(factor)) for factor in (left, right))
    if batches.folded or _is_mostly_empty(left._pattern, right._pattern):
        product = _multiply_renumbered(left, right, batches, shape, dtype, index_dtype)
    else:
        product = _multiply_stacked(left, right, batches, shape, dtype, index_dtype)
    is_csr = isinstance(left._pattern, CSRPattern)
    return formats.compressed(product) if is_csr else formats.listed(product)


def _is_mostly_empty(left: Pattern, right: Pattern) -> bool:
    """Whether arrays as long as the axes would dwarf what the operands store."""
    stored = sum(
        pattern.nnz + (pattern.structure.rows if isinstance(pattern, CSRPattern) else 0)
        for pattern in (left, right)
    )
    extents = math.prod(left.shape[:-1]), math.prod(right.shape[:-1]), right.shape[-1]
    return max(extents) > 4 * stored + _AFFORDABLE_EXTENT


def _spgemm(
    left: Structure, left_values: Dense, right: Structure, right_values: Dense, dtype: DType
) -> tuple[Structure, Dense]:
    working = _dtypes.arithmetic_dtype(dtype)
    first, second = (in_dtype(values._array, working) for values in (left_values, right_values))
    product, values = kernels_of(first).spgemm(left, first, right, second)
    return product, record(
        wrap(in_dtype(values, dtype)),
        (left_values, masked_left, left, right, product, right_values),
        (right_values, masked_right, left, right, product, left_values),
    )


def _multiply_stacked(
    left: Any, right: Any, batches: Batches, shape: Shape, dtype: DType, index_dtype: DType
) -> Any:
    left, right = formats.compressed(left), formats.compressed(right)
    blocks = rearrange.facing(left._pattern, batches.faced(len(left._pattern.shape)))
    product, values = _spgemm(blocks, left._values, right._pattern.structure, right._values, dtype)
    pattern = CSRPattern.widened(product, shape, len(shape), index_dtype)
    return wrap_sparse(pattern.known_canonical(), values)


def _multiply_renumbered(
    left: Any, right: Any, batches: Batches, shape: Shape, dtype: DType, index_dtype: DType
) -> Any:
    """Number only the rows, inner positions and columns that occur, and multiply those."""
    kernels, ndim, split = left._pattern.kernels, len(shape), left._pattern.nnz
    left_axes, right_axes = _padded(left._pattern, ndim), _padded(right._pattern, ndim)
    shared = [axis for axis in range(ndim - 2) if batches.left[axis] == batches.right[axis] != 1]
    column_axes = [*batches.folded, ndim - 1]
    row_axes = [axis for axis in range(ndim) if axis not in column_axes]

    rows = group([left_axes[axis] for axis in row_axes], _extents(shape, row_axes))
    columns = group([right_axes[axis] for axis in column_axes], _extents(shape, column_axes))
    pairs = [(left_axes[axis], right_axes[axis]) for axis in shared]
    pairs.append((left_axes[-1], right_axes[-2]))
    inner_shape = (*_extents(shape, shared), left._pattern.shape[-1])
    inner = group([kernels.xp.concatenate(pair) for pair in pairs], inner_shape)
    inner_numbers, inner_count = inner.numbers(), len(inner.offsets) - 1

    right_indptr, order = kernels.sort_by_key(inner_numbers[split:], inner_count)
    right_columns = kernels.gather(columns.numbers(), order)
    left_matrix = Structure(rows.offsets, inner_numbers[:split], inner_count)
    right_matrix = Structure(right_indptr, right_columns, len(columns.offsets) - 1)
    right_values = wrap(kernels.gather(right._values._array, order))
    record(right_values, (right._values, formats.put_back, order, None, len(order)))
    product, values = _spgemm(left_matrix, left._values, right_matrix, right_values, dtype)

    found = take(rows.distinct, kernels.expand_rows(product))
    found += take(columns.distinct, product.indices)
    by_axis = dict(zip(row_axes + column_axes, found, strict=True))
    pattern = COOPattern.widened([by_axis[axis] for axis in range(ndim)], shape, index_dtype)
    return formats.coalesced(wrap_sparse(pattern, values))


def _padded(pattern: Pattern, ndim: int) -> Coordinates:
    """The coordinates, with zeros for leading axes that the pattern lacks."""
    zeros = pattern.kernels.zeros((pattern.nnz,), _dtypes.int32)
    return [zeros] * (ndim - len(pattern.shape)) + list(pattern.coordinates())


def _extents(shape: Shape, axes: list[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)
