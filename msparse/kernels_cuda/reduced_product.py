"""Sparse times dense with a mean, maximum or minimum in place of the sum, and their gradients.

The *winner* of a maximum or minimum is the first entry that gives it, or -1 in an empty row.
A thread takes one column of one piece of a row, so that neighbours' reads coalesce.
"""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import extreme_identity
from msparse.kernels_cuda.compiler.launching import kernel_factory
from msparse.kernels_cuda.matrix_product import mm
from msparse.kernels_cuda.row_splitting import Terms, looked_up, wide_stages
from msparse.kernels_cuda.runtime import cuda, cupy, device_function, kernel
from msparse.kernels_cuda.storage import contiguous, empty


def mean_mm(matrix: CSRIndex, values: Array, dense: Array, out: Array) -> None:
    """`matrix @ dense`, each row over its number of entries. An empty row gives 0."""
    mm(matrix, values, dense, out, None)
    counts = cupy.maximum(matrix.indptr[1:] - matrix.indptr[:-1], 1)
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
    terms = Terms(contiguous(values), None, matrix.indices, contiguous(dense))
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
    find, width = _extreme_kernel(out.dtype, is_max, adds), out.shape[1]
    (values, _, indices, dense), entries = terms, None
    for pieces in wide_stages(matrix):
        partial = pieces.partial(width, out.dtype)
        partial_winners = None if winners is None else pieces.partial(width, winners.dtype)
        operands = values, indices, dense, entries, width
        results = partial, out, partial_winners, winners
        find.launch(pieces.size * width, *pieces[:3], *operands, *results)
        values, indices, dense, entries = None, None, partial, partial_winners


def winners_mm(
    transposed: CSRIndex, values: Array, order: Array, winners: Array, dense: Array
) -> Array:
    """`transposed @ dense`, whose entry k is `order[k]` and counts only in columns that it won."""
    width = dense.shape[1]
    out = empty((transposed.rows, width), dense.dtype)
    terms = Terms(contiguous(values), order, transposed.indices, contiguous(dense))
    for pieces in wide_stages(transposed):
        partial = pieces.partial(width, out.dtype)
        arguments = *pieces[:3], *terms, contiguous(winners), width, partial, out
        _winners_kernel(out.dtype).launch(pieces.size * width, *arguments)
        terms = Terms(None, None, None, partial)
    return out


@device_function
def _deliver(
    result: Any, piece: int, column: int, width: int, targets: Array, partial: Array, out: Array
) -> None:
    """Store a result as it is. `store_for` would make a sum of it, which is wider for integers."""
    row = looked_up(targets, piece)
    if targets is not None:  # noqa: SIM102 (Numba settles only a plain test while compiling)
        if row < 0:
            partial[(-1 - row) * width + column] = result
            return
    out[row * width + column] = result


def _path_sum_for(dtype: DType) -> Any:
    """Integers stop at the ends of their range. A nonzero `no_path` stays, like an infinity."""
    Element = dtype.type
    if dtype.kind not in "iu":
        return device_function(lambda first, second, no_path: Element(first + second))
    lowest, highest, zero = Element(np.iinfo(dtype).min), Element(np.iinfo(dtype).max), Element(0)

    @device_function
    def clamped_sum(first: Any, second: Any, no_path: Any) -> Any:
        least, most = Element(lowest - min(first, zero)), Element(highest - max(first, zero))
        total = Element(first + min(max(second, least), most))
        return no_path if no_path != zero and (first == no_path or second == no_path) else total

    return clamped_sum


@kernel_factory
def _extreme_kernel(dtype: DType, is_max: bool, adds: bool) -> Any:
    Element = dtype.type
    Factor = np.int64 if dtype.kind in "biu" else Element  # cast back, its product wraps
    path_sum = _path_sum_for(dtype)
    nothing = extreme_identity(dtype, is_max) if adds else Element(0)

    @kernel
    def extreme_mm(
        offsets: Array,
        targets: Array,
        pieces: int,
        values: Array,
        indices: Array,
        dense: Array,
        entries: Array,  # the winners of the partial results in `dense`
        width: int,
        partial: Array,
        out: Array,
        partial_winners: Array,
        winners: Array,
    ) -> None:
        piece, column = divmod(cuda.grid(1), width)
        if piece >= pieces:
            return
        best, winner = nothing, -1
        for entry in range(int(offsets[piece]), int(offsets[piece + 1])):
            term = Element(dense[looked_up(indices, entry) * width + column])
            if values is not None:
                if adds:
                    term = path_sum(Element(values[entry]), term, nothing)
                else:
                    term = Element(Factor(values[entry]) * Factor(term))
            is_no_better = term <= best if is_max else term >= best
            if winner < 0 or (best == best and not is_no_better):
                best, winner = term, entry
        _deliver(best, piece, column, width, targets, partial, out)
        if entries is not None:
            winner = entries[winner * width + column]
        if winners is not None:
            _deliver(winner, piece, column, width, targets, partial_winners, winners)

    return extreme_mm


@kernel_factory
def _winners_kernel(dtype: DType) -> Any:
    Total = dtype.type

    @kernel
    def winners_mm(
        offsets: Array,
        targets: Array,
        pieces: int,
        values: Array,
        order: Array,
        indices: Array,
        dense: Array,
        winners: Array,
        width: int,
        partial: Array,
        out: Array,
    ) -> None:
        piece, column = divmod(cuda.grid(1), width)
        if piece >= pieces:
            return
        total = Total(0)
        for position in range(int(offsets[piece]), int(offsets[piece + 1])):
            source = looked_up(indices, position) * width + column
            if order is None:
                total += dense[source]
            elif winners[source] == order[position]:
                total += values[order[position]] * dense[source]
        _deliver(total, piece, column, width, targets, partial, out)

    return winners_mm
