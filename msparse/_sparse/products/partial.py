"""Parts of a product of two sparse tensors, in memory for the part alone."""

import itertools
from typing import Any

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._core.autograd.grad_mode import no_grad
from msparse._core.autograd.graph import is_recording, record
from msparse._core.backends import in_dtype, require_device, to_host
from msparse._core.handles import AnySparse, Sparse, SparseTensor, wrap, wrap_like, wrap_sparse
from msparse._core.operands import as_number
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern
from msparse._sparse import formats
from msparse._sparse.products.batching import product_batches, require_matrices
from msparse._sparse.products.gradients import Factor, spgemm_left_gradient, spgemm_right_gradient
from msparse._sparse.stacking import joined
from msparse._sparse.top_entries import checked_count, topk

_BLOCK_PRODUCTS = 1 << 22  # enough to keep the threads busy, and few enough to stay in the cache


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
    factors = rearrange.block_matrix(left._pattern, batch), right._pattern.csr
    columns = Factor(factors[1], second).transposed()
    values = in_dtype(
        pattern.kernels.masked_product(wanted.csr, factors[0], first, *columns), dtype
    )
    edges = (
        (left._values, spgemm_left_gradient, *factors, wanted.csr, right._values),
        (right._values, spgemm_right_gradient, *factors, wanted.csr, left._values),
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
    with no_grad():
        bounds = itertools.pairwise(_block_bounds(left._pattern, right._pattern.csr))
        result = joined([_top_block(left, right, *rows, k, threshold) for rows in bounds], (0,))
    if is_recording(left._values, right._values):
        recorded = masked_product(left, right, result)
        recorded._values._array[...] = result._values._array  # whose sums had another order
        result = recorded
    return result if is_csr else formats.as_coo(result)


def _block_bounds(left: CSRPattern, right: CSRIndex) -> list[int]:
    """Rows that cut the product into blocks of about equally many multiplications."""
    kernels, matrix = left.kernels, left.csr
    lengths = kernels.gather(right.indptr[1:] - right.indptr[:-1], matrix.indices)
    running = to_host(kernels.row_sums(matrix, lengths[:, None], None, dtypes.int64)).cumsum()
    size = max(_BLOCK_PRODUCTS, 4 * right.columns)  # each block clears a dense row for each thread
    cuts = running.searchsorted(range(size, int(running[-1]) if matrix.rows else 0, size))
    return [0, *sorted(set(cuts.tolist()) - {0}), matrix.rows]


def _top_block(left: Any, right: Any, start: int, stop: int, k: int, threshold: Any) -> Sparse:
    matrix, kernels = left._pattern.csr, left._pattern.kernels
    dtype = dtypes.promote(left._values.dtype, right._values.dtype)
    working = dtypes.arithmetic_dtype(dtype)
    pointers = matrix.indptr[start : stop + 1]
    entries = slice(int(pointers[0]), int(pointers[-1]))
    rows = CSRIndex(pointers - pointers[0], matrix.indices[entries], matrix.columns)
    first, second = (
        in_dtype(left._values._array[entries], working),
        in_dtype(right._values._array, working),
    )
    product, values = kernels.spgemm(rows, first, right._pattern.csr, second, working.itemsize + 9)

    index_dtype = dtypes.promote(left._pattern.index_dtype, right._pattern.index_dtype)
    pattern = CSRPattern.widened(product, (product.rows, product.columns), 2, index_dtype)
    best = topk(wrap_sparse(pattern.known_canonical(), wrap(in_dtype(values, dtype))), k)
    return best if threshold is None else formats.filtered(best, _exceeds(best, threshold))


def _exceeds(sparse: Sparse, threshold: float) -> Array:
    return (~(sparse._values <= threshold))._array  # NaN, which counts as the largest, stays
