"""The maximum of each row's stored values, and the softmax that rests on it.

Values have one row for each entry, and as many columns as an entry holds numbers.
"""

from typing import Any

import numpy as np

from msparse._base.arrays import Array, DType
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import lowest
from msparse.kernels_cuda.convert import expand_rows
from msparse.kernels_cuda.row_splitting import Pieces, Terms, run_in_pieces, store_for
from msparse.kernels_cuda.runtime import cuda, cupy, kernel, kernel_factory, launch
from msparse.kernels_cuda.storage import empty, flat
from msparse.kernels_cuda.sums import row_sums
from msparse.kernels_cuda.warp import total_dtype

_ENTRIES_PER_PIECE = 32


def row_maxima(matrix: CSRIndex, values: Array) -> Array:
    """The largest real value of each row, or NaN if it has one. An empty row gives `lowest`."""
    width = values.shape[1]
    out = empty((matrix.rows, width), values.dtype)

    def stage(pieces: Pieces, terms: Terms, partial: Array | None, alpha: Any, beta: Any) -> None:
        find = _maximum_kernel(out.dtype, pieces.targets is not None)
        threads = (len(pieces.offsets) - 1) * width
        launch(find, threads, *pieces[:2], terms.dense, width, partial, flat(out), alpha, beta)

    if out.size:
        terms = Terms(None, None, None, flat(values))
        run_in_pieces(stage, matrix, _ENTRIES_PER_PIECE, terms, out, None)
    return out


def row_softmax(matrix: CSRIndex, values: Array) -> Array:
    """`exp(values)`, scaled to add up to 1 in each row."""
    rows = matrix.plan(expand_rows)
    powers = cupy.exp(values - row_maxima(matrix, values)[rows])
    powers /= row_sums(matrix, powers, None, powers.dtype)[rows]
    return powers


def row_softmax_gradient(matrix: CSRIndex, result: Array, gradient: Array) -> Array:
    """The gradient of the values that `row_softmax` turned into `result`."""
    means = row_sums(matrix, result * gradient, None, result.dtype)
    return result * (gradient - means[matrix.plan(expand_rows)])


@kernel_factory
def _maximum_kernel(dtype: DType, has_targets: bool) -> Any:
    """One thread for each column of each piece."""
    Element, Total, floor = dtype.type, total_dtype(dtype).type, lowest(dtype)
    store = store_for(dtype, has_targets)

    @kernel
    def find_maxima(
        offsets: Array,
        targets: Array,
        values: Array,
        width: int,
        partial: Array,
        out: Array,
        alpha: Any,
        beta: Any,
    ) -> None:
        thread = np.int64(cuda.grid(1))
        piece = thread // width
        column = thread - piece * width
        if piece < len(offsets) - 1:
            largest = floor
            for entry in range(np.int64(offsets[piece]), np.int64(offsets[piece + 1])):
                value = Element(values[np.uint64(entry * width + column)])
                if value > largest or value != value:
                    largest = value
            store(Total(largest), piece, column, width, targets, partial, out, alpha, beta)

    return find_maxima
