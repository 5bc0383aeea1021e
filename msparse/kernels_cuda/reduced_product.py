"""Sparse times dense with a mean, maximum or minimum in place of the sum, and their gradients.

The *winner* of a maximum or minimum is the first entry that gives it, or -1 in an empty row.
A thread takes one column of one piece of a row, so that neighbours' reads coalesce.
"""

from collections.abc import Callable

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import extreme_identity
from msparse.kernels_cuda.compiler.launching import Kernel, kernel_factory
from msparse.kernels_cuda.convert import row_lengths
from msparse.kernels_cuda.matrix_product import mm
from msparse.kernels_cuda.row_splitting import Output, Pieces, Terms, looked_up, wide_stages
from msparse.kernels_cuda.runtime import cuda, cupy, device_function
from msparse.kernels_cuda.storage import contiguous, empty
from msparse.kernels_cuda.warp import Scalar


def mean_mm(matrix: CSRIndex, values: Array, dense: Array, out: Array) -> None:
    """`matrix @ dense`, with each row divided by its number of entries. An empty row gives 0."""
    mm(matrix, values, dense, out, None)
    counts = cupy.maximum(row_lengths(matrix.indptr), 1)
    out /= counts.astype(out.real.dtype)[:, None]


def extreme_mm(
    matrix: CSRIndex,
    values: Array,
    dense: Array,
    is_max: bool,
    adds: bool,
    out: Array,
    winners: Array | None,
) -> None:
    """`out[i]` is the extreme of `matrix[i, j] * dense[j]`, or of their sum if it `adds`."""
    terms = Terms(contiguous(dense), matrix.indices, contiguous(values))
    find_extremes(matrix, terms, is_max, out, winners, adds)


def find_extremes(
    matrix: CSRIndex,
    terms: Terms,
    is_max: bool,
    out: Array,
    winners: Array | None,
    adds: bool = False,
) -> None:
    """The extreme of each row's terms. An empty row gives 0, or the identity if it `adds`."""
    width, partial_winners = out.shape[1], None
    for pieces in wide_stages(matrix):
        find = _extreme_kernel(out.dtype, is_max, adds, terms.values is not None)
        extremes = pieces.output(out, width, out.dtype)
        found = None if winners is None else pieces.output(winners, width, winners.dtype)
        find.launch(pieces.size * width, pieces, terms, partial_winners, extremes, found)
        terms, partial_winners = Terms(extremes.partial), None if found is None else found.partial


def winners_mm(
    transposed: CSRIndex, values: Array, order: Array, winners: Array, dense: Array
) -> Array:
    """`transposed @ dense`, whose entry k is `order[k]` and counts only in columns that it won."""
    width = dense.shape[1]
    out = empty((transposed.rows, width), dense.dtype)
    terms = Terms(contiguous(dense), transposed.indices, contiguous(values), order)
    for pieces in wide_stages(transposed):
        multiply = _winners_kernel(out.dtype, terms.values is not None)
        output = pieces.output(out, width, out.dtype)
        multiply.launch(pieces.size * width, pieces, terms, contiguous(winners), output)
        terms = Terms(output.partial)
    return out


@device_function
def _store(result: Scalar, targets: Array | None, piece: int, column: int, output: Output) -> None:
    """Store a piece's result as it is, where `store_for` would widen a partial integer."""
    row = looked_up(targets, piece)
    if targets is not None:  # noqa: SIM102 (Numba settles only a plain test while compiling)
        if row < 0:
            output.partial[(-1 - row) * output.width + column] = result
            return
    output.out[row * output.width + column] = result


def _path_sum_for(dtype: DType) -> Callable[..., Scalar]:
    """The sum in min-plus and max-plus. Integers stop at the ends of their range.

    For them, a `no_path` that is not zero acts as an infinity.
    """
    Element = dtype.type
    if dtype.kind not in "iu":
        return device_function(lambda first, second, no_path: Element(first + second))
    lowest, highest, zero = Element(np.iinfo(dtype).min), Element(np.iinfo(dtype).max), Element(0)

    @device_function
    def clamped_sum(first: int, second: int, no_path: int) -> int:
        least, most = Element(lowest - min(first, zero)), Element(highest - max(first, zero))
        total = Element(first + min(max(second, least), most))
        return no_path if no_path != zero and (first == no_path or second == no_path) else total

    return clamped_sum


@kernel_factory
def _extreme_kernel(dtype: DType, is_max: bool, adds: bool, has_values: bool) -> Kernel:
    Element = dtype.type
    Factor = np.int64 if dtype.kind in "biu" else Element  # cast back, its product wraps
    path_sum = _path_sum_for(dtype)
    nothing = extreme_identity(dtype, is_max) if adds else Element(0)

    @Kernel
    def extreme_mm(
        pieces: Pieces,
        terms: Terms,
        partial_winners: Array | None,
        extremes: Output,
        winners: Output | None,
    ) -> None:
        """Store the extreme of each piece's terms, and its winner. The first NaN wins.

        In later stages the terms are partial results, and `partial_winners` has their winners.
        """
        width = extremes.width
        piece, column = divmod(cuda.grid(1), width)
        if piece >= pieces.size:
            return
        best, winner = nothing, -1
        for entry in range(int(pieces.offsets[piece]), int(pieces.offsets[piece + 1])):
            term = Element(terms.dense[looked_up(terms.indices, entry) * width + column])
            if has_values:
                if adds:
                    term = path_sum(Element(terms.values[entry]), term, nothing)
                else:
                    term = Element(Factor(terms.values[entry]) * Factor(term))
            is_no_better = term <= best if is_max else term >= best
            if winner < 0 or (best == best and not is_no_better):
                best, winner = term, entry
        _store(best, pieces.targets, piece, column, extremes)
        if partial_winners is not None:
            winner = partial_winners[winner * width + column]
        if winners is not None:
            _store(winner, pieces.targets, piece, column, winners)

    return extreme_mm


@kernel_factory
def _winners_kernel(dtype: DType, has_values: bool) -> Kernel:
    Total = dtype.type

    @Kernel
    def winners_mm(pieces: Pieces, terms: Terms, winners: Array, output: Output) -> None:
        """Store the sum of each piece's terms that won. Partial sums, with no values, all count."""
        piece, column = divmod(cuda.grid(1), output.width)
        if piece >= pieces.size:
            return
        total = Total(0)
        for position in range(int(pieces.offsets[piece]), int(pieces.offsets[piece + 1])):
            source = looked_up(terms.indices, position) * output.width + column
            if not has_values:
                total += terms.dense[source]
            elif winners[source] == terms.order[position]:
                total += terms.values[terms.order[position]] * terms.dense[source]
        _store(total, pieces.targets, piece, column, output)

    return winners_mm
