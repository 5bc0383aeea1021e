"""Parts of a product of two sparse tensors, in memory for the part alone."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.memory import host_room
from msparse._base.product_size import require_product_room
from msparse._core.autograd.graph import is_recording, record
from msparse._core.backends import device_of, in_dtype, kernels_of, require_device, to_host
from msparse._core.handles import AnySparse, SparseTensor, wrap, wrap_like, wrap_sparse
from msparse._core.operands import as_number
from msparse._core.patterns import rearrange
from msparse._core.patterns.coordinates import group
from msparse._core.patterns.pattern import CSRPattern
from msparse._sparse import formats
from msparse._sparse.products.batching import product_batches, require_matrices
from msparse._sparse.products.gradients import Factor, spgemm_left_gradient, spgemm_right_gradient
from msparse._sparse.products.times_sparse import is_mostly_empty
from msparse._sparse.stacking import stacked_rows
from msparse._sparse.top_entries import checked_count

_BLOCK_ENTRIES = 1 << 21  # reserved at a time by top_products, unless its operands are larger


def masked_product(left: Any, right: Any, mask: AnySparse) -> AnySparse:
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
    wanted: Any = rearrange.compression(pattern).pattern
    left, right = (formats.as_csr(formats.coalesced(each)) for each in (left, right))
    dtype = dtypes.promote(left._values.dtype, right._values.dtype)
    first, second = (
        in_dtype(each._values._array, dtypes.arithmetic_dtype(dtype)) for each in (left, right)
    )
    rows = rearrange.block_matrix(left._pattern, batch)
    (columns, wanted), _ = _narrowed(right._pattern.csr, wanted.csr)
    transposed = Factor(columns, second).transposed()
    values = in_dtype(pattern.kernels.masked_product(wanted, rows, first, *transposed), dtype)
    edges = (
        (left._values, spgemm_left_gradient, rows, columns, wanted, right._values),
        (right._values, spgemm_right_gradient, rows, columns, wanted, left._values),
    )
    return wrap_like(mask, record(wrap(values), *edges), pattern)


def top_products(left: Any, right: Any, k: Any, threshold: Any) -> SparseTensor:
    """The `k` largest entries of each row of `left @ right` that exceed `threshold`."""
    require_device(right._values._array, left._pattern.device, "the right operand")
    is_csr = isinstance(left._pattern, CSRPattern)
    k = checked_count(k, dtypes.promote(left._values.dtype, right._values.dtype))
    if threshold is not None and isinstance(
        threshold := as_number(threshold, "threshold"), complex
    ):
        raise TypeError(f"threshold must be real, not {threshold}")
    left, right = (
        formats.as_csr(formats.one_matrix(each, "topk_matmul")) for each in (left, right)
    )
    product_batches(left._pattern.shape, right._pattern.shape)
    dtype, kernels = dtypes.promote(left._values.dtype, right._values.dtype), left._pattern.kernels
    first, second = (
        in_dtype(it._values._array, dtypes.arithmetic_dtype(dtype)) for it in (left, right)
    )
    [columns], occurring = _narrowed(right._pattern.csr)
    k = min(k, columns.columns)

    def best_of(rows: Factor) -> Factor:
        csr, values = kernels.top_products(*rows, columns, second, k)
        values = in_dtype(values, dtype)
        if threshold is None:
            return Factor(csr, values)
        # NaN, which counts as the largest, stays.
        csr, kept = rearrange.part_of(csr, ~(wrap(values) <= threshold)._array)
        return Factor(csr, kernels.gather(values, kept))

    csr, values = _in_blocks(best_of, Factor(left._pattern.csr, first), columns, k)
    if occurring is not None:
        csr = CSRIndex(csr.indptr, kernels.gather(occurring, csr.indices), right._pattern.shape[1])
    index_dtype = dtypes.promote(left._pattern.index_dtype, right._pattern.index_dtype)
    pattern = CSRPattern.widened(csr, (csr.rows, csr.columns), 2, index_dtype).known_canonical()
    result: Any = wrap_sparse(pattern, wrap(values))
    if is_recording(left._values, right._values):
        recorded = masked_product(left, right, result)
        recorded._values._array[...] = result._values._array  # whose sums had another order
        result = recorded
    return result if is_csr else formats.as_coo(result)


def _in_blocks(
    best_of: Callable[[Factor], Factor], left: Factor, right: CSRIndex, k: int
) -> Factor:
    """`best_of(left)`, which reserves up to `k` entries a row, for a few rows at a time."""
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
    """If a dense row would dwarf the matrices, only the columns that occur, and which they are."""
    counts, width = [matrix.nnz for matrix in matrices], matrices[0].columns
    if not is_mostly_empty(width, sum(counts)):
        return matrices, None
    xp = kernels_of(matrices[0].indices).xp
    columns = group([xp.concatenate([matrix.indices for matrix in matrices])], (width,))
    parts, [occurring] = xp.split(columns.numbers(), counts[:-1]), columns.distinct
    narrow = zip(matrices, parts, strict=True)
    return [CSRIndex(matrix.indptr, part, len(occurring)) for matrix, part in narrow], occurring
