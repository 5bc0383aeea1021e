"""Products of two sparse tensors."""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from msparse import _dtypes
from msparse._arrays import Array, DType, Shape, Structure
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


class _Factors(NamedTuple):
    """Two matrices as the kernels see them. None stands for the order that the values have."""

    left: Structure
    right: Structure
    right_order: Array | None = None


class _Plan(NamedTuple):
    """All of a product but its values. It refers to neither operand's pattern."""

    factors: _Factors
    product: Structure
    pattern: Pattern


def sparse_times_sparse(left: Sparse, right: Sparse) -> Any:
    """`left @ right` with sorted entries: CSR if `left` is, and COO otherwise."""
    require_matrices(left)
    require_matrices(right)
    require_device(right._values._array, left._pattern.device, "the right operand")
    batches = product_batches(left._pattern.shape, right._pattern.shape)
    shape = (*batches.result, left._pattern.shape[-2], right._pattern.shape[-1])
    dtype = _dtypes.promote(left._values._array.dtype, right._values._array.dtype)
    index_dtype = np.promote_types(left._pattern.index_dtype, right._pattern.index_dtype)

    patterns = left._pattern, right._pattern
    left, right = (formats.elementwise(formats.coalesced(factor)) for factor in (left, right))
    is_renumbered = batches.folded or _is_mostly_empty(left._pattern, right._pattern)
    if not is_renumbered:
        left, right = formats.compressed(left), formats.compressed(right)
    plan = patterns[0].plans.get(_Plan, {}).get(patterns[1])
    if plan is None:
        multiply = _multiply_renumbered if is_renumbered else _multiply_stacked
        plan, values = multiply(left, right, batches, shape, dtype, index_dtype)
        _remember(*patterns, plan)
    else:
        _, values = _spgemm(plan.factors, left._values, right._values, dtype, plan.product)
    product = formats.coalesced(wrap_sparse(plan.pattern, values))
    is_csr = isinstance(patterns[0], CSRPattern)
    return formats.compressed(product) if is_csr else formats.listed(product)


def _remember(left: Pattern, right: Pattern, plan: _Plan) -> None:
    """Note the latest partner of `left`, and keep the plan once the same one comes again.

    The partner is held weakly, so the plan goes with either pattern, and `A @ A` makes no cycle.
    """
    is_kept = right in left.plans.get(_Plan, ()) and left.adopt(plan.pattern)
    left.plans[_Plan] = WeakKeyDictionary({right: plan if is_kept else None})


def _is_mostly_empty(left: Pattern, right: Pattern) -> bool:
    """Whether arrays as long as the axes would dwarf what the operands store."""
    stored = sum(
        pattern.nnz + (pattern.structure.rows if isinstance(pattern, CSRPattern) else 0)
        for pattern in (left, right)
    )
    extents = math.prod(left.shape[:-1]), math.prod(right.shape[:-1]), right.shape[-1]
    return max(extents) > 4 * stored + _AFFORDABLE_EXTENT


def _spgemm(
    factors: _Factors,
    left_values: Dense,
    right_values: Dense,
    dtype: DType,
    product: Structure | None = None,
) -> tuple[Structure, Dense]:
    """The product's structure, which is found only if it is not given, and its values."""
    left, right, order = factors
    kernels, working = kernels_of(left.indices), _dtypes.arithmetic_dtype(dtype)
    if order is not None:
        ordered = wrap(kernels.gather(right_values._array, order))
        right_values = record(ordered, (right_values, formats.put_back, order, None, len(order)))
    first, second = (in_dtype(values._array, working) for values in (left_values, right_values))
    if product is None:
        product, values = kernels.spgemm(left, first, right, second)
    else:
        values = kernels.spgemm_values(left, first, right, second, product)
    return product, record(
        wrap(in_dtype(values, dtype)),
        (left_values, masked_left, left, right, product, right_values),
        (right_values, masked_right, left, right, product, left_values),
    )


def _multiply_stacked(
    left: Any, right: Any, batches: Batches, shape: Shape, dtype: DType, index_dtype: DType
) -> tuple[_Plan, Dense]:
    blocks = rearrange.facing(left._pattern, batches.faced(len(left._pattern.shape)))
    factors = _Factors(blocks, right._pattern.structure)
    product, values = _spgemm(factors, left._values, right._values, dtype)
    pattern = CSRPattern.widened(product, shape, len(shape), index_dtype)
    return _Plan(factors, product, pattern.known_canonical()), values


def _multiply_renumbered(
    left: Any, right: Any, batches: Batches, shape: Shape, dtype: DType, index_dtype: DType
) -> tuple[_Plan, Dense]:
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
    factors = _Factors(left_matrix, right_matrix, order)
    product, values = _spgemm(factors, left._values, right._values, dtype)

    found = take(rows.distinct, kernels.expand_rows(product))
    found += take(columns.distinct, product.indices)
    by_axis = dict(zip(row_axes + column_axes, found, strict=True))
    pattern = COOPattern.widened([by_axis[axis] for axis in range(ndim)], shape, index_dtype)
    return _Plan(factors, product, pattern), values


def _padded(pattern: Pattern, ndim: int) -> Coordinates:
    """The coordinates, with zeros for leading axes that the pattern lacks."""
    zeros = pattern.kernels.zeros((pattern.nnz,), _dtypes.int32)
    return [zeros] * (ndim - len(pattern.shape)) + list(pattern.coordinates())


def _extents(shape: Shape, axes: list[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)
