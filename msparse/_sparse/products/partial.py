"""Parts of a product, computed without holding the whole: a mask's entries, or each row's top k."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.memory import host_room
from msparse._base.plans import planned
from msparse._base.product_size import require_product_room
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.backends import device_of, in_dtype, kernels_of, require_device, to_host
from msparse._core.handles import (
    AnySparse,
    Dense,
    Sparse,
    SparseTensor,
    wrap,
    wrap_like,
    wrap_matrix,
)
from msparse._core.operands import as_number
from msparse._core.patterns import rearrange
from msparse._core.patterns.coordinates import group
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._sparse import formats
from msparse._sparse.products import core, times_sparse
from msparse._sparse.products.batching import NO_BATCHES, product_batches, require_matrices
from msparse._sparse.products.core import SUM, Layout
from msparse._sparse.products.times_dense import with_zero_gradients
from msparse._sparse.products.times_sparse import Factor, is_mostly_empty
from msparse._sparse.stacking import stacked_rows
from msparse._sparse.top_entries import checked_count

_BLOCK_ENTRIES = 1 << 21  # top_products reserves this many at once, or as many as it is given


def masked_dense_product(x: Dense, y: Dense, mask: AnySparse) -> AnySparse:
    """`x @ y` at the distinct positions of `mask`. A batch of factors on one matrix gives heads."""
    require_matrices(mask)
    left, right, pattern = x._array, y._array, mask._pattern
    if min(left.ndim, right.ndim) < 2 or left.shape[:-2] != right.shape[:-2]:
        raise ValueError(
            f"x and y must be matrices with equal batch axes, not shapes {left.shape} and "
            f"{right.shape}"
        )
    batches, heads = product_batches(left.shape, right.shape), None
    shape = (*batches.result, left.shape[-2], right.shape[-1])
    if len(shape) == 3 and pattern.shape == shape[1:]:
        batches, heads = NO_BATCHES, shape[0]
    elif pattern.shape != shape:
        raise ValueError(f"the mask has shape {pattern.shape}, but x @ y has shape {shape}")

    pattern = rearrange.coalescing(pattern).pattern
    if pattern.entry_shape:
        pattern = rearrange.without_dense_axes(pattern)
    found = pattern if heads is None else _with_heads(pattern, heads)
    dtype = dtypes.promote(left.dtype, right.dtype)
    if not (pattern.nnz and left.size):
        zeros = wrap(pattern.kernels.zeros((found.nnz, *found.entry_shape), dtype))
        return wrap_like(mask, with_zero_gradients(zeros, x, y), found)
    layout = core.layout_of(pattern, batches, heads)
    values = core.sampled_product(layout, left, right.swapaxes(-1, -2), dtype, SUM)
    edges = (x, _x_gradient, layout, y, left.shape), (y, _y_gradient, layout, x, right.shape)
    return wrap_like(mask, record(wrap(in_dtype(values, dtype)), *edges), found)


@planned
def _with_heads(pattern: Pattern, heads: int) -> Pattern:
    """The canonical matrix `pattern`, with `heads` values for each entry."""
    shape = (*pattern.shape, heads)
    if isinstance(pattern, CSRPattern):
        return CSRPattern(pattern.csr, shape, 2, pattern.index_dtype).known_canonical()
    return COOPattern(pattern.coordinates(), shape, pattern.index_dtype).known_canonical()


@gradient_rule
def _x_gradient(gradient: Array, layout: Layout, y: Array, shape: Shape) -> Array:
    out = kernels_of(gradient).empty(shape, dtypes.arithmetic_dtype(gradient.dtype))
    return core.product(layout, gradient, y.swapaxes(-1, -2), out)


@gradient_rule
def _y_gradient(gradient: Array, layout: Layout, x: Array, shape: Shape) -> Array:
    swapped = (*shape[:-2], shape[-1], shape[-2])
    found = core.transposed_product(layout, gradient, x, swapped, gradient.dtype, SUM)
    return found.swapaxes(-1, -2)


def masked_product(left: Sparse, right: Sparse, mask: AnySparse) -> AnySparse:
    """`left @ right` at the distinct positions of `mask`."""
    shapes = [each._pattern.shape for each in (left, right, mask)]
    for name, each in ("x", left), ("y", right), ("the mask", mask):
        require_device(each._values._array, mask._pattern.device, name)
        require_matrices(each)
    batch = product_batches(*shapes[:2]).result
    if any(shape[:-2] != batch for shape in shapes[:2]):
        raise ValueError(
            f"x and y must have equal batch axes, not shapes {shapes[0]} and {shapes[1]}"
        )
    if shapes[2] != (shape := (*batch, shapes[0][-2], shapes[1][-1])):
        raise ValueError(f"the mask has shape {shapes[2]}, but x @ y has shape {shape}")

    pattern = rearrange.coalescing(mask._pattern).pattern
    left, right = (formats.as_csr(formats.coalesced(each)) for each in (left, right))
    dtype = dtypes.promote(left._values.dtype, right._values.dtype)
    working = dtypes.arithmetic_dtype(dtype)
    first, second = (in_dtype(it._values._array, working) for it in (left, right))
    rows = rearrange.block_matrix(left._pattern, batch)
    (columns, wanted), _ = _narrowed(right._pattern.csr, rearrange.compressed(pattern).csr)
    transposed = Factor(columns, second).transposed()
    values = in_dtype(pattern.kernels.masked_product(wanted, rows, first, *transposed), dtype)
    edges = (
        (left._values, times_sparse.spgemm_left_gradient, rows, columns, wanted, right._values),
        (right._values, times_sparse.spgemm_right_gradient, rows, columns, wanted, left._values),
    )
    return wrap_like(mask, record(wrap(values), *edges), pattern)


def top_products(left: Sparse, right: Sparse, k: int, threshold: float | None) -> SparseTensor:
    """The `k` largest entries of each row of `left @ right` that exceed `threshold`."""
    require_device(right._values._array, left._pattern.device, "the right operand")
    is_csr = isinstance(left._pattern, CSRPattern)
    k = checked_count(k, dtypes.promote(left._values.dtype, right._values.dtype))
    limit = None if threshold is None else as_number(threshold, "threshold")
    if isinstance(limit, complex):
        raise TypeError(f"threshold must be real, not {limit}")
    left, right = (formats.as_csr(formats.one_matrix(it, "topk_matmul")) for it in (left, right))
    product_batches(left._pattern.shape, right._pattern.shape)
    dtype, kernels = dtypes.promote(left._values.dtype, right._values.dtype), left._pattern.kernels
    working = dtypes.arithmetic_dtype(dtype)
    first, second = (in_dtype(it._values._array, working) for it in (left, right))
    [columns], occurring = _narrowed(right._pattern.csr)
    k = min(k, columns.columns)

    def best_of(rows: Factor) -> Factor:
        csr, values = kernels.top_products(*rows, columns, second, k)
        values = in_dtype(values, dtype)
        if limit is None:
            return Factor(csr, values)
        # NaN counts as the largest, so it stays.
        csr, kept = rearrange.part_of(csr, ~(wrap(values) <= limit)._array)
        return Factor(csr, kernels.gather(values, kept))

    csr, values = _in_blocks(best_of, Factor(left._pattern.csr, first), columns, k)
    if occurring is not None:
        csr = CSRIndex(csr.indptr, kernels.gather(occurring, csr.indices), right._pattern.shape[1])
    index_dtype = dtypes.promote(left._pattern.index_dtype, right._pattern.index_dtype)
    result = wrap_matrix(csr, wrap(values), index_dtype)
    if is_recording(left._values, right._values):
        # The masked product has the right gradient, but it adds its terms in another order.
        result = masked_product(left, right, result)
        result._values._array[...] = values
    return result if is_csr else formats.as_coo(result)


def _in_blocks(
    best_of: Callable[[Factor], Factor], left: Factor, right: CSRIndex, k: int
) -> Factor:
    """`best_of(left)`, a few rows at a time, since it reserves up to `k` entries for each row."""
    kernels, xp = kernels_of(left.values), kernels_of(left.values).xp
    budget = max(_BLOCK_ENTRIES, left.csr.nnz + right.nnz + right.columns)
    if left.csr.rows * k <= budget:
        return best_of(left)
    terms = kernels.gather(xp.diff(right.indptr), left.csr.indices)[:, None]
    most = np.minimum(to_host(kernels.row_sums(left.csr, terms, None, dtypes.int64))[:, 0], k)
    if most.sum() <= budget:
        return best_of(left)

    def blocks_of(rows: Array) -> Iterator[Factor]:
        ends = most[rows].cumsum()
        for block in np.split(rows, ends.searchsorted(np.arange(budget, ends[-1], budget))):
            csr, values = kernels.take_rows(left.csr, left.values[:, None], xp.asarray(block))
            yield best_of(Factor(csr, values.reshape(-1)))

    def count_rows(rows: Array) -> Array:
        return np.concatenate([np.diff(block.csr.indptr) for block in blocks_of(rows)])

    entry_bytes = 2 * (left.values.itemsize + right.indices.itemsize)  # joining makes a copy
    if device_of(left.values) is CPU:
        require_product_room(most, count_rows, entry_bytes, host_room())
    blocks, count = [], 0
    for block in blocks_of(np.arange(left.csr.rows)):
        blocks.append(block)
        count += block.csr.nnz
        kernels.require_bytes(count * entry_bytes, f"a product with over {count:,} stored entries")
    stacked = stacked_rows([block.csr for block in blocks], right.columns, shifts_columns=False)
    return Factor(stacked, xp.concatenate([block.values for block in blocks]))


def _narrowed(*matrices: CSRIndex) -> tuple[Sequence[CSRIndex], Array | None]:
    """Drop the columns that no matrix uses, if one dense row would dwarf the matrices.

    The second result lists the columns that remain, or is None if all do.
    """
    counts, width = [matrix.nnz for matrix in matrices], matrices[0].columns
    if not is_mostly_empty(width, sum(counts)):
        return matrices, None
    xp = kernels_of(matrices[0].indices).xp
    columns = group([xp.concatenate([matrix.indices for matrix in matrices])], (width,))
    parts, [occurring] = xp.split(columns.numbers(), counts[:-1]), columns.distinct
    narrow = zip(matrices, parts, strict=True)
    return [CSRIndex(matrix.indptr, part, len(occurring)) for matrix, part in narrow], occurring
