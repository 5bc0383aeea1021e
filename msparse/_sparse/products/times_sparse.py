"""Products of two sparse tensors, and their gradients."""

import math
from typing import NamedTuple, cast

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._core.autograd.graph import gradient_rule, record
from msparse._core.backends import in_dtype, kernels_of, require_device
from msparse._core.handles import COOTensor, CSRTensor, Dense, Sparse, wrap, wrap_sparse
from msparse._core.patterns import rearrange
from msparse._core.patterns.coordinates import Coordinates, group, take
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._core.scoping import scoped
from msparse._sparse import formats
from msparse._sparse.entries import picked
from msparse._sparse.products.batching import Batches, product_batches, require_matrices
from msparse._sparse.products.repeated import FactorIndexes, ProductPlan, recall, remember

_AFFORDABLE_EXTENT = 1 << 16


class Factor(NamedTuple):
    """A matrix as the kernels see it."""

    csr: CSRIndex
    values: Array

    def transposed(self) -> "Factor":
        csr, order = self.csr.plan(rearrange.transposed_csr)
        return Factor(csr, kernels_of(order).gather(self.values, order))

    def to(self, dtype: DType) -> "Factor":
        return Factor(self.csr, in_dtype(self.values, dtype))

    def diagonal(self) -> Array:
        rows = range(self.csr.rows)
        return kernels_of(self.values).look_up(self.csr, self.values, rows, rows)


class _Result(NamedTuple):
    shape: Shape
    dtype: DType
    index_dtype: DType
    is_listed: bool  # whether it needs coordinates as well as the columns that the kernels give

    @property
    def entry_bytes(self) -> int:
        """The memory that an entry takes while the result is being made."""
        working = dtypes.arithmetic_dtype(self.dtype)
        values = working.itemsize + (self.dtype.itemsize if working != self.dtype else 0)
        listed = self.shape if self.is_listed else ()
        return values + sum(position_dtype(n).itemsize for n in (*listed, self.shape[-1]))


@scoped
def sparse_times_sparse(left: Sparse, right: Sparse) -> CSRTensor | COOTensor:
    """`left @ right` with sorted entries: CSR if `left` is, and COO otherwise."""
    require_matrices(left)
    require_matrices(right)
    require_device(right._values._array, left._pattern.device, "the right operand")
    operands, is_csr = (left, right), isinstance(left._pattern, CSRPattern)
    batches = product_batches(left._pattern.shape, right._pattern.shape)
    shape = (*batches.result, left._pattern.shape[-2], right._pattern.shape[-1])
    dtype = dtypes.promote(left._values._array.dtype, right._values._array.dtype)
    index_dtype = np.promote_types(left._pattern.index_dtype, right._pattern.index_dtype)
    known = recall(left._pattern, right._pattern)

    left, right = (formats.without_dense_axes(formats.coalesced(factor)) for factor in operands)
    is_renumbered = bool(batches.folded) or _is_hypersparse(left._pattern, right._pattern)
    if not is_renumbered:
        left, right = formats.as_csr(left), formats.as_csr(right)
    if isinstance(known, CSRPattern):
        known = ProductPlan(_stacked_factors(left, right, batches), known.csr, known)
        remember(*operands, known)
    if known is None:
        result = _Result(shape, dtype, index_dtype, is_listed=is_renumbered or not is_csr)
        multiply = _multiply_renumbered if is_renumbered else _multiply_stacked
        known, values = multiply(left, right, batches, result)
        remember(*operands, known)
    else:
        values = _spgemm(known.factors, left._values, right._values, dtype, known)[1]
    product = formats.coalesced(wrap_sparse(known.pattern, values))
    return formats.as_csr(product) if is_csr else formats.as_coo(product)


def is_mostly_empty(extent: int, stored: int) -> bool:
    """Whether an array as long as an axis would dwarf what the operands store."""
    return extent > 4 * stored + _AFFORDABLE_EXTENT


def _is_hypersparse(left: Pattern, right: Pattern) -> bool:
    stored = sum(
        pattern.nnz + (pattern.csr.rows if isinstance(pattern, CSRPattern) else 0)
        for pattern in (left, right)
    )
    extents = math.prod(left.shape[:-1]), math.prod(right.shape[:-1]), right.shape[-1]
    return is_mostly_empty(max(extents), stored)


def _spgemm(
    factors: FactorIndexes,
    left_values: Dense,
    right_values: Dense,
    dtype: DType,
    wanted: _Result | ProductPlan,
) -> tuple[CSRIndex, Dense]:
    """The product's index and its values. A plan already holds the index."""
    left, right, order = factors
    kernels, working = kernels_of(left.indices), dtypes.arithmetic_dtype(dtype)
    if order is not None:
        right_values = picked(right_values, order)
    first, second = (in_dtype(values._array, working) for values in (left_values, right_values))
    if isinstance(wanted, ProductPlan):
        product, values = wanted.product, wanted.multiply(first, second)
    else:
        product, values = kernels.spgemm(left, first, right, second, wanted.entry_bytes)
    return product, record(
        wrap(in_dtype(values, dtype)),
        (left_values, spgemm_left_gradient, left, right, product, right_values),
        (right_values, spgemm_right_gradient, left, right, product, left_values),
    )


@gradient_rule
def spgemm_left_gradient(
    gradient: Array, left: CSRIndex, right: CSRIndex, product: CSRIndex, right_values: Array
) -> Array:
    """`gradient @ right.T`, at the entries of `left`."""
    dtype = dtypes.arithmetic_dtype(gradient.dtype)
    factors = product, in_dtype(gradient, dtype), right, in_dtype(right_values, dtype)
    return kernels_of(gradient).masked_product(left, *factors)


@gradient_rule
def spgemm_right_gradient(
    gradient: Array, left: CSRIndex, right: CSRIndex, product: CSRIndex, left_values: Array
) -> Array:
    """The gradient of the left factor in `right.T @ left.T`, which is `product.T`."""
    mask, order = right.plan(rearrange.transposed_csr)
    outer, inner = Factor(product, gradient).transposed(), Factor(left, left_values).transposed()
    found = spgemm_left_gradient(outer.values, mask, inner.csr, outer.csr, inner.values)
    return kernels_of(gradient).scatter(found, order, right.nnz)


def _stacked_factors(left: Sparse, right: Sparse, batches: Batches) -> FactorIndexes:
    """Both operands must be CSR."""
    first, second = cast(CSRPattern, left._pattern), cast(CSRPattern, right._pattern)
    blocks = rearrange.block_matrix(first, batches.right_batch(len(first.shape)))
    return FactorIndexes(blocks, second.csr)


def _multiply_stacked(
    left: Sparse, right: Sparse, batches: Batches, result: _Result
) -> tuple[ProductPlan, Dense]:
    factors = _stacked_factors(left, right, batches)
    product, values = _spgemm(factors, left._values, right._values, result.dtype, result)
    pattern = CSRPattern.widened(product, result.shape, len(result.shape), result.index_dtype)
    return ProductPlan(factors, product, pattern.known_canonical()), values


def _multiply_renumbered(
    left: Sparse, right: Sparse, batches: Batches, result: _Result
) -> tuple[ProductPlan, Dense]:
    """Number only the rows, inner positions and columns that occur, and multiply those."""
    shape, dtype, index_dtype, _ = result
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
    left_matrix = CSRIndex(rows.offsets, inner_numbers[:split], inner_count)
    right_matrix = CSRIndex(right_indptr, right_columns, len(columns.offsets) - 1)
    factors = FactorIndexes(left_matrix, right_matrix, order)
    product, values = _spgemm(factors, left._values, right._values, dtype, result)

    found = take(rows.distinct, kernels.expand_rows(product))
    found += take(columns.distinct, product.indices)
    by_axis = dict(zip(row_axes + column_axes, found, strict=True))
    pattern = COOPattern.widened([by_axis[axis] for axis in range(ndim)], shape, index_dtype)
    return ProductPlan(factors, product, pattern), values


def _padded(pattern: Pattern, ndim: int) -> Coordinates:
    """The coordinates, with zeros for leading axes that the pattern lacks."""
    zeros = pattern.kernels.zeros((pattern.nnz,), dtypes.int32)
    return [zeros] * (ndim - len(pattern.shape)) + list(pattern.coordinates())


def _extents(shape: Shape, axes: list[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)
