"""The three products of a sparse pattern with dense arrays, on which both autograds stand.

They are the three derivatives of the sum of `values[entry] * left[row] @ right[column]` over all
entries. So each takes two of those arrays and gives one shaped like the third, and its gradients
are the other two products:

    product(values, right)              matrix @ right, shaped like left
    transposed_product(values, left)    matrix.T @ left, shaped like right
    sampled_product(left, right)        left @ right.T at each entry, shaped like values

Values are in the order that the pattern stores them. With H heads they have shape (nnz, H), and a
dense array has a first axis of H or is shared by the heads. No operand or result may be empty.
"""

from typing import NamedTuple

import numpy as np

from msparse._base import cuda_loader
from msparse._base.arrays import Array, DType, Scale, Shape
from msparse._base.backend import BoundMV
from msparse._base.csr_index import CSRIndex
from msparse._base.devices import CPU
from msparse._base.dtypes import arithmetic_dtype
from msparse._core.backends import contiguous_in, device_of, in_dtype, kernels_of
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._sparse.entries import rearranged_values, rearrangement_gradient
from msparse._sparse.products.batching import NO_BATCHES, Batches

EXTREMES = "max", "min"


class Reduction(NamedTuple):
    """How a row's terms become one number: "sum", "mean", "max" or "min".

    A maximum or minimum keeps one term, and `winners` says which. `product` fills that array, and
    the two other products need it.
    """

    kind: str = "sum"
    winners: Array | None = None  # of shape (heads, rows, width); an entry, or -1 in an empty row
    adds: bool = False  # whether a term is `value + right[column]`, as in min-plus


SUM = Reduction()


class Layout(NamedTuple):
    """How the arrays of a product reach the kernels, which see a whole batch as one `matrix`.

    `order` and `merging` lead from the stored values to that matrix's, as in a `Rearrangement`.
    Each method gives a list with one array for each head, or with just one if `heads` is None.
    """

    matrix: CSRIndex
    order: Array | None = None
    merging: CSRIndex | None = None
    batches: Batches = NO_BATCHES
    heads: int | None = None

    def weights(self, values: Array, dtype: DType) -> list[Array]:
        """Duplicates are added before the cast, so that `True + True` stays 1."""
        if self.order is not None:
            values = rearranged_values(values, self.order, self.merging)
        return list(contiguous_in(values.T, dtype)) if self.heads else [in_dtype(values, dtype)]

    def joins_heads(self, kind: str) -> bool:
        """Whether one launch serves all heads. The CPU takes them in turn."""
        return (self.heads or 1) > 1 and kind == "sum" and device_of(self.matrix.indptr) is not CPU

    def lefts(self, left: Array, dtype: DType) -> list[Array]:
        return self._stacked(left, self.batches.result, self.matrix.rows, dtype)

    def rights(self, right: Array, dtype: DType) -> list[Array]:
        return self._stacked(right, self.batches.right, self.matrix.columns, dtype)

    def _stacked(self, dense: Array, batch: Shape, rows: int, dtype: DType) -> list[Array]:
        if self.heads and dense.ndim == 3:
            return [contiguous_in(dense[head], dtype) for head in range(self.heads)]
        stacked = contiguous_in(self.batches.fold(dense, batch), dtype).reshape(rows, -1)
        return [stacked] * (self.heads or 1)


def layout_of(
    pattern: Pattern,
    batches: Batches = NO_BATCHES,
    heads: int | None = None,
    adds_duplicates: bool = True,
) -> Layout:
    """The pattern must have at least two sparse axes and one entry."""
    step = rearrange.coalescing if adds_duplicates else rearrange.compression
    moved, order, merging = step(pattern)
    if merging is None and isinstance(pattern, CSRPattern):
        moved, order = pattern, None  # kernels take a row's columns in any order
    matrices = rearrange.compressed(moved)
    matrix = rearrange.block_matrix(matrices, batches.right_batch(pattern.sparse_ndim))
    return Layout(matrix, order, merging, batches, heads)


def product(
    layout: Layout,
    values: Array,
    right: Array,
    out: Array,
    reduction: Reduction = SUM,
    scale: Scale = None,
    optimized_mv: BoundMV | None = None,
) -> Array:
    """Fill and return `out`, which may have any layout but must overlap no operand.

    Only a sum takes a `scale`, or the `optimized_mv` that `optimize()` has bound to these values.
    """
    kernels, matrix, dtype = kernels_of(out), layout.matrix, arithmetic_dtype(out.dtype)
    draft = target = layout.batches.fold(out, layout.batches.result)
    if out.dtype != dtype or not kernels.is_contiguous(target):
        is_read = scale and scale[1] != 0
        draft = kernels.cast(target, dtype) if is_read else kernels.empty(target.shape, dtype)
    kind, winners, adds = reduction
    results = draft.reshape(layout.heads or 1, matrix.rows, -1)
    of_weights = _weights_dtype(values, dtype) if kind == "sum" and not scale else dtype
    if kind == "sum" and not (layout.heads or layout.merging):
        # Unsorted values stay where they are, since mv can read them through their order.
        weights = in_dtype(values, of_weights)
        optimized_mv = optimized_mv if values.dtype == dtype else None
        (dense,) = layout.rights(right, dtype)
        launch(matrix, weights, layout.order, dense, results[0], scale, optimized_mv)
    elif layout.joins_heads(kind):
        order = layout.order
        if layout.merging:
            values, order = rearranged_values(values, order, layout.merging), None
        _launch_heads(matrix, in_dtype(values, of_weights), order, right, results, scale)
    else:
        rights = layout.rights(right, dtype)
        for head, weights in enumerate(layout.weights(values, of_weights)):
            dense, result = rights[head], results[head]
            if kind == "sum":
                launch(matrix, weights, None, dense, result, scale)
            elif kind == "mean":
                kernels.mean_mm(matrix, weights, dense, result)
            else:
                won = None if winners is None else winners[head]
                kernels.extreme_mm(matrix, weights, dense, kind == "max", adds, result, won)
    if draft is not target:
        target[...] = in_dtype(draft, out.dtype)
    return out


def transposed_product(
    layout: Layout, values: Array, left: Array, shape: Shape, dtype: DType, reduction: Reduction
) -> Array:
    """A new array of `shape`, whose first axis is the heads if any. float16 gives float32."""
    kernels, dtype, winners = kernels_of(left), arithmetic_dtype(dtype), reduction.winners
    transposed, order = layout.matrix.plan(rearrange.transposed_csr)
    if layout.joins_heads(reduction.kind):
        if layout.order is not None:
            values = rearranged_values(values, layout.order, layout.merging)
        out = kernels.empty(shape, dtype)
        _launch_heads(transposed, in_dtype(values, _weights_dtype(values, dtype)), order, left, out)
        return out
    lefts = layout.lefts(left, dtype)
    out = kernels.empty((len(lefts), transposed.rows, lefts[0].shape[1]), dtype)
    for head, weights in enumerate(layout.weights(values, _weights_dtype(values, dtype))):
        if reduction.kind == "mean":
            weights = weights / layout.matrix.plan(_row_lengths, weights.dtype)
        if winners is None:
            launch(transposed, weights, order, lefts[head], out[head])
        else:
            out[head] = kernels.winners_mm(transposed, weights, order, winners[head], lefts[head])
    return layout.batches.unfold(out, layout.batches.right, shape)


def sampled_product(
    layout: Layout, left: Array, right: Array, dtype: DType, reduction: Reduction
) -> Array:
    """A new array, in which duplicates get the same number. float16 gives float32."""
    dtype = arithmetic_dtype(dtype)
    if layout.heads and layout.joins_heads(reduction.kind):
        factors = in_dtype(left, dtype), in_dtype(right, dtype)
        values = cuda_loader.load().sddmm_by_head(layout.matrix, *factors, layout.heads)
    else:
        values = _sampled_in_turn(layout, left, right, dtype, reduction)
    if layout.order is None:
        return values
    return rearrangement_gradient(values, layout.order, layout.merging, len(layout.order))


def _sampled_in_turn(
    layout: Layout, left: Array, right: Array, dtype: DType, reduction: Reduction
) -> Array:
    kernels, matrix = kernels_of(left), layout.matrix
    lefts, rights = layout.lefts(left, dtype), layout.rights(right, dtype)

    def sample(head: int) -> Array:
        if reduction.winners is None:
            return kernels.sddmm(matrix, lefts[head], rights[head])
        return kernels.winners_sddmm(matrix, reduction.winners[head], lefts[head], rights[head])

    if layout.heads:
        values = kernels.empty((layout.heads, matrix.nnz), dtype)
        for head in range(layout.heads):
            values[head] = sample(head)
    else:
        values = sample(0)
    if reduction.kind == "mean":
        values /= matrix.plan(_row_lengths, dtype)
    return kernels.contiguous(values.T) if layout.heads else values


def winning_terms(layout: Layout, values: Array, right: Array, winners: Array) -> Array:
    """`product` for winners that are already known, in their shape."""
    xp, matrix = kernels_of(right).xp, layout.matrix
    weights = xp.stack(layout.weights(values, right.dtype))[..., None]
    rights, chosen = right.reshape(len(winners), matrix.columns, -1), xp.maximum(winners, 0)
    terms = xp.take_along_axis(weights, chosen, 1)
    terms *= xp.take_along_axis(rights, matrix.indices[chosen], 1)
    return xp.where(winners < 0, 0, terms)


def empty_winners(layout: Layout, out: Array) -> Array:
    """Room for the winners of the product that goes to `out`."""
    heads, matrix = layout.heads or 1, layout.matrix
    shape = heads, matrix.rows, out.size // (heads * matrix.rows)
    return kernels_of(out).empty(shape, matrix.indptr.dtype)


def launch(
    matrix: CSRIndex,
    values: Array,
    order: Array | None,
    dense: Array,
    out: Array,
    scale: Scale = None,
    optimized_mv: BoundMV | None = None,
) -> None:
    """`matrix @ dense` for a vector or any number of columns. The matrix holds `values[order]`."""
    kernels = kernels_of(dense)
    dense, out = _as_weighted(values, dense, out)
    if dense.ndim == 2:
        if dense.shape[1] > 1:
            weights = values if order is None else kernels.gather(values, order)
            kernels.mm(matrix, weights, dense, out, scale)
            return
        dense, out = dense[:, 0], out[:, 0]
    if optimized_mv is None:
        kernels.mv(matrix, values, order, dense, out, scale)
    else:
        optimized_mv(dense, out, scale)


def _launch_heads(
    matrix: CSRIndex,
    values: Array,
    order: Array | None,
    dense: Array,
    out: Array,
    scale: Scale = None,
) -> None:
    """`launch` for all heads at once, on a GPU."""
    dense, out = _as_weighted(values, contiguous_in(dense, out.dtype), out)
    cuda_loader.load().mm_by_head(matrix, values, order, dense, out, scale)


def _as_weighted(values: Array, dense: Array, out: Array) -> tuple[Array, Array]:
    """Both in the dtype of `values`. Real weights scale the real and imaginary parts alike."""
    if values.dtype == dense.dtype:
        return dense, out
    return dense.view(values.dtype), out.view(values.dtype)


def _weights_dtype(values: Array, dtype: DType) -> DType:
    """Real values stay real in a complex product, which halves the multiplications."""
    return dtype if values.dtype.kind == "c" or dtype.kind != "c" else np.finfo(dtype).dtype


def _row_lengths(matrix: CSRIndex, dtype: DType) -> Array:
    """For each entry, the length of its row."""
    kernels, lengths = kernels_of(matrix.indptr), matrix.indptr[1:] - matrix.indptr[:-1]
    return kernels.gather(in_dtype(lengths, dtype), kernels.expand_rows(matrix))
