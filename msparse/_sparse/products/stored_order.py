"""Products and softmax on raw values that stay in the order of their pattern, for other autograds.

Values are (nnz, H) and dense operands (H, rows, K), for H heads, with a batch's rows stacked. The
three products are the derivatives of one sum, of `values[entry] * left[row] * right[column]`, so
each is the gradient of the others.
"""

from typing import NamedTuple, cast

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.plans import planned
from msparse._core.backends import contiguous_in, in_dtype, kernels_of
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._sparse.entries import rearranged_values, rearrangement_gradient
from msparse._sparse.products.launching import times_columns
from msparse._sparse.softmax import over_lines


class Entries(NamedTuple):
    """A batch as one block matrix, and the way from the `stored` values to that matrix's."""

    csr: CSRIndex
    order: Array | None
    merging: CSRIndex | None
    stored: int

    def arranged(self, values: Array, dtype: DType, is_mean: bool = False) -> Array:
        """A row for each head."""
        if self.order is not None:
            values = rearranged_values(values, self.order, self.merging)
        heads = contiguous_in(values.T, dtype)
        return heads / self.csr.plan(_row_lengths, dtype) if is_mean else heads

    def as_stored(self, heads: list[Array], is_mean: bool) -> Array:
        """The transpose of `arranged`: duplicates get the same number."""
        kernels = kernels_of(heads[0])
        table = heads[0][None] if len(heads) == 1 else kernels.xp.stack(heads)
        if is_mean:
            table /= self.csr.plan(_row_lengths, table.dtype)
        values = kernels.contiguous(table.T)
        if self.order is None:
            return values
        return rearrangement_gradient(values, self.order, self.merging, self.stored)


@planned
def entries_of(pattern: Pattern, adds_duplicates: bool) -> Entries:
    """`pattern` stores something."""
    step = rearrange.coalescing if adds_duplicates else rearrange.compression
    moved, order, merging = step(pattern)
    matrices = cast(CSRPattern, rearrange.compression(moved).pattern)
    matrix = rearrange.block_matrix(matrices, pattern.sparse_shape[:-2])
    return Entries(matrix, order, merging, pattern.nnz)


def _row_lengths(matrix: CSRIndex, dtype: DType) -> Array:
    """For each entry, the length of its row."""
    kernels, lengths = kernels_of(matrix.indptr), matrix.indptr[1:] - matrix.indptr[:-1]
    return kernels.gather(in_dtype(lengths, dtype), kernels.expand_rows(matrix))


def product(
    entries: Entries, values: Array, right: Array, reduce: str, winners: Array | None
) -> Array:
    """`matrix @ right`. With `winners`, each sum has only that one term."""
    kernels, matrix = kernels_of(right), entries.csr
    weights = entries.arranged(values, right.dtype, reduce == "mean")
    if winners is not None:
        pick = kernels.xp.take_along_axis
        chosen = kernels.xp.maximum(winners, 0)
        terms = pick(weights[..., None], chosen, 1) * pick(right, matrix.indices[chosen], 1)
        return kernels.xp.where(winners < 0, 0, terms)
    out = kernels.empty((len(right), matrix.rows, right.shape[2]), right.dtype)
    for head in range(len(out)):
        if reduce in ("max", "min"):
            is_max = reduce == "max"
            kernels.extreme_mm(matrix, weights[head], right[head], is_max, False, out[head], None)
        else:
            times_columns(matrix, weights[head], right[head], out[head])
    return out


def find_winners(entries: Entries, values: Array, right: Array, reduce: str) -> Array:
    """The entry that gives each element of a product with max or min, or -1 in an empty row."""
    kernels, matrix = kernels_of(right), entries.csr
    winners = kernels.empty((len(right), matrix.rows, right.shape[2]), dtypes.int64)
    unused = kernels.empty(winners.shape[1:], right.dtype)
    for head, weights in enumerate(entries.arranged(values, right.dtype)):
        is_max = reduce == "max"
        kernels.extreme_mm(matrix, weights, right[head], is_max, False, unused, winners[head])
    return winners


def transposed_product(
    entries: Entries, values: Array, left: Array, reduce: str, winners: Array | None
) -> Array:
    """`matrix.T @ left`, where the rows of `matrix` are those of the `product`."""
    kernels, (transposed, order) = kernels_of(left), entries.csr.plan(rearrange.transposed_csr)
    out = kernels.empty((len(left), transposed.rows, left.shape[2]), left.dtype)
    for head, weights in enumerate(entries.arranged(values, left.dtype, reduce == "mean")):
        if winners is None:
            times_columns(transposed, weights, left[head], out[head], order=order)
        else:
            out[head] = kernels.winners_mm(transposed, weights, order, winners[head], left[head])
    return out


def sampled(
    entries: Entries, left: Array, right: Array, reduce: str, winners: Array | None
) -> Array:
    """`left[row] @ right[column]` for each stored entry."""
    kernels, matrix = kernels_of(left), entries.csr
    heads = [
        kernels.sddmm(matrix, left[head], right[head])
        if winners is None
        else kernels.winners_sddmm(matrix, winners[head], left[head], right[head])
        for head in range(len(left))
    ]
    return entries.as_stored(heads, reduce == "mean")


def softmax(entries: Entries, scores: Array) -> Array:
    """Over each row, for `entries` that keep their duplicates."""
    return over_lines(kernels_of(scores).row_softmax, entries.csr, entries.order, scores)


def softmax_gradient(entries: Entries, result: Array, gradient: Array) -> Array:
    launcher = kernels_of(result).row_softmax_gradient
    return over_lines(launcher, entries.csr, entries.order, result, gradient)
