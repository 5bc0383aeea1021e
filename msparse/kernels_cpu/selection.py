"""Copying chosen rows of a compressed matrix."""

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler.deferral import deferring
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.stand_ins import structure
from msparse.kernels_cpu.storage import as_bits, contiguous, empty

_ROW_WORK = 8  # finding a row, in multiply-adds
_ROWS_AHEAD = 8


@deferring(structure.take_rows)
def take_rows(matrix: CSRIndex, values: Array, rows: Array) -> tuple[CSRIndex, Array]:
    """The matrix of `rows`, which may repeat, and its part of the 2-D `values`."""
    count, width = len(rows), values.shape[1]
    starts, indptr = np.empty(count, np.int64), np.empty(count + 1, np.int64)
    indptr[0] = 0
    _measure_rows(count, None, _ROW_WORK * count, matrix.indptr, contiguous(rows), starts, indptr)
    nnz = int(indptr.cumsum(out=indptr)[-1])
    indices, taken = empty((nnz,), matrix.indices.dtype), empty((nnz * width,), values.dtype)
    sources = matrix.indices, as_bits(contiguous(values).reshape(-1)), None if width == 1 else width
    work = _ROW_WORK * count + nnz + taken.size
    _copy_rows(count, indptr, work, starts, indptr, *sources, indices, as_bits(taken))
    return CSRIndex(indptr, indices, matrix.columns), taken.reshape(nnz, width)


@ParallelKernel
def _measure_rows(
    worker: int, start: int, stop: int, indptr: Array, rows: Array, starts: Array, lengths: Array
) -> None:
    for item in range(start, stop):
        row = rows[item]
        starts[item] = indptr[row]
        lengths[item + 1] = indptr[row + 1] - indptr[row]


@ParallelKernel
def _copy_rows(
    worker: int,
    start: int,
    stop: int,
    starts: Array,
    indptr: Array,
    indices: Array,
    values: Array,
    width: int | None,
    out_indices: Array,
    out_values: Array,
) -> None:
    stride = 1 if width is None else width  # None compiles the common case as a constant
    for row in range(start, stop):
        upcoming = starts[min(row + _ROWS_AHEAD, stop - 1)]
        prefetch(indices, upcoming)
        prefetch(values, upcoming * stride)
        source, target, length = starts[row], indptr[row], indptr[row + 1] - indptr[row]
        for k in range(length):
            out_indices[target + k] = indices[source + k]
        for k in range(length * stride):
            out_values[target * stride + k] = values[source * stride + k]
