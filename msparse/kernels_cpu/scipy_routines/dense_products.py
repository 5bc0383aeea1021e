"""`out += matrix @ dense`, for CSR and CSC."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE, add_rounded_product, prefetch
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.scipy_routines.arguments import CSRArrays, Indices, OutValues, Values
from msparse.kernels_cpu.scipy_routines.pages import claim_pages, rows_of
from msparse.kernels_cpu.tiles import Tile, lookahead, prefetch_tile, product_work, tiling

_STREAMED_ENTRIES = 1 << 20  # more than this come from main memory
_STREAM_AHEAD = 384  # entries
_FEW_ENTRIES = 100_000  # whose product is too short to repay a look at their pattern
_SAMPLE_ENTRIES = 1024
_LISTED_ENTRIES = 512


def csr_matvec(
    rows: int,
    columns: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    x: Values,
    out: OutValues,
) -> None:
    _add_row_products(rows, indptr, len(indices) + rows, CSRArrays(indptr, indices, values), x, out)


def csc_matvec(
    rows: int,
    columns: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    x: Values,
    out: OutValues,
) -> None:
    """On one thread, since finding a thread's own entries costs as much as multiplying them."""
    _add_scaled_columns(columns, None, 0, CSRArrays(indptr, indices, values), x, out)


def csr_matvecs(
    rows: int,
    columns: int,
    width: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    dense: Values,
    out: OutValues,
) -> None:
    if width == 1:
        return csr_matvec(rows, columns, indptr, indices, values, dense, out)
    claim_pages(out, len(indices), lambda some: rows_of(some, indptr) * width + some % width)
    matrix, dense = CSRArrays(indptr, indices, values), dense.reshape(-1, width)
    pattern = CSRIndex(indptr, indices, columns, narrows=False)
    launch = rows, indptr, product_work(pattern, dense)
    if dense.dtype.kind != "f":
        return _gather_rows(*launch, matrix, dense, out.reshape(-1, width))
    tile, edges = tiling(dense)
    return _tile_gathering_kernel(tile)(*launch, matrix, dense, out, edges, _ahead(pattern, dense))


def csc_matvecs(
    rows: int,
    columns: int,
    width: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    dense: Values,
    out: OutValues,
) -> None:
    """Each thread owns a range of the rows of `out`, and picks its entries out of all."""
    if width == 1:
        return csc_matvec(rows, columns, indptr, indices, values, dense, out)
    claim_pages(out, len(indices), lambda some: indices[some] * np.int64(width) + some % width)
    matrix, dense = CSRArrays(indptr, indices, values), dense.reshape(-1, width)
    pattern = CSRIndex(indptr, indices, rows, narrows=False)
    work = product_work(pattern, dense)
    parts = min(worker_count(work), 2 + dense[0].nbytes // 16)  # more would only pick
    bounds = np.array([0, *_quantiles(indices, parts), rows])
    lists = np.empty((parts, 2, _LISTED_ENTRIES + CACHE_LINE), np.int64)
    tile, edges = tiling(dense) if dense.dtype.kind == "f" else (None, None)
    operands = matrix, dense, out, edges, _ahead(pattern, out.reshape(-1, width))
    return _scattering_kernel(tile)(parts, None, work if parts > 1 else 0, bounds, lists, operands)


def _ahead(pattern: CSRIndex, rows: Array) -> int:
    """How many entries ahead to prefetch their rows, or 0."""
    return (pattern.nnz > _FEW_ENTRIES and lookahead(pattern, rows)) or 0


def _quantiles(indices: Array, parts: int) -> list[int]:
    sample = np.sort(indices[:: len(indices) // _SAMPLE_ENTRIES | 1])
    return [int(sample[len(sample) * part // parts]) for part in range(1, parts) if len(sample)]


@inlined
def _prefetch_stream(matrix: CSRArrays, entry: int) -> None:
    if len(matrix.indices) > _STREAMED_ENTRIES:
        prefetch(matrix.indices, entry + _STREAM_AHEAD)
        prefetch(matrix.values, entry + _STREAM_AHEAD)


def _in_order(step: Callable[[Any, int, int, Any], Any]) -> Any:
    """`fold(state, matrix, line, operands)`: `state = step(state, entry, index, operands)` in turn.

    Indices are read four at a time, for the reason in `unrolling.py`.
    """
    compiled = inlined(step)

    def fold(state: Any, matrix: CSRArrays, line: int, operands: Any) -> Any:
        indptr, indices, _ = matrix
        k, last = np.intp(indptr[line]), np.intp(indptr[line + 1])
        while k + 4 <= last:
            _prefetch_stream(matrix, k)
            a, b, c, d = indices[k], indices[k + 1], indices[k + 2], indices[k + 3]
            state = compiled(compiled(state, k, a, operands), k + 1, b, operands)
            state = compiled(compiled(state, k + 2, c, operands), k + 3, d, operands)
            k += 4
        if last - k & 2:
            state = compiled(state, k, indices[k], operands)
            state, k = compiled(state, k + 1, indices[k + 1], operands), k + 2
        return compiled(state, k, indices[k], operands) if k < last else state

    fold.__name__ = f"{step.__name__}_fold"
    return inlined(fold)


@_in_order
def _add_to_total(total: Any, entry: int, column: int, operands: Any) -> Any:
    values, x = operands
    return add_rounded_product(values[entry], x[column], total)


@_in_order
def _add_to_out(factor: Any, entry: int, row: int, operands: Any) -> Any:
    values, out = operands
    out[row] = add_rounded_product(values[entry], factor, out[row])
    return factor


@ParallelKernel
def _add_row_products(
    worker: int, start: int, stop: int, matrix: CSRArrays, x: Array, out: Array
) -> None:
    for row in range(start, stop):
        out[row] = _add_to_total(out[row], matrix, row, (matrix.values, x))


@ParallelKernel
def _add_scaled_columns(
    worker: int, start: int, stop: int, matrix: CSRArrays, x: Array, out: Array
) -> None:
    for column in range(start, stop):
        _add_to_out(x[column], matrix, column, (matrix.values, out))


@ParallelKernel
def _gather_rows(
    worker: int, start: int, stop: int, matrix: CSRArrays, dense: Array, out: Array
) -> None:
    """For the dtypes that have no tiles."""
    for row in range(start, stop):
        totals = out[row]
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            value, source = matrix.values[entry], dense[matrix.indices[entry]]
            for k in range(len(totals)):
                totals[k] = add_rounded_product(value, source[k], totals[k])


@functools.cache
def _tile_gathering_kernel(tile: Tile) -> ParallelKernel:
    lanes, registers = tile

    def _gather_tiles(
        worker: int,
        start: int,
        stop: int,
        matrix: CSRArrays,
        dense: Array,
        out: Array,
        edges: Array,
        ahead: int,
    ) -> None:
        (indptr, indices, values), width = matrix, dense.shape[1]
        shape = simd.zeros(dense, lanes, registers)
        for row in range(start, stop):
            if indptr[row] == indptr[row + 1]:
                continue
            for number in range(len(edges) - 1):
                column, span = edges[number], edges[number + 1] - edges[number]
                totals = simd.load(shape, out, row * width + column, span)
                for entry in range(indptr[row], indptr[row + 1]):
                    if ahead:
                        prefetch_tile(shape, dense, indices, entry, column, ahead)
                    source = simd.load(shape, dense, indices[entry] * width + column, span)
                    totals = simd.add(simd.multiply(values[entry], source), totals)
                simd.store(totals, out, row * width + column, span)

    return ParallelKernel(_gather_tiles, tile)


@functools.cache
def _scattering_kernel(tile: Tile | None) -> ParallelKernel:
    """None stands for the dtypes that have no tiles."""
    lanes, registers = tile or (0, 0)

    def _scatter_tiles(entries: Array, columns: Array, count: int, operands: Any) -> None:
        (_, indices, values), dense, out, edges, ahead = operands
        width, shape = dense.shape[1], simd.zeros(dense, lanes, registers)
        for number in range(len(edges) - 1):
            first, span = edges[number], edges[number + 1] - edges[number]
            for k in range(count):
                if ahead:
                    upcoming = indices[entries[min(k + ahead, count - 1)]]
                    simd.prefetch(shape, out, upcoming * width + first)
                source = simd.load(shape, dense, columns[k] * width + first, span)
                target = indices[entries[k]] * width + first
                terms = simd.multiply(values[entries[k]], source)
                simd.store(simd.add(terms, simd.load(shape, out, target, span)), out, target, span)

    scatter = inlined(_scatter_tiles, tile) if tile else _scatter_elements

    def _scatter_own_entries(
        worker: int, start: int, stop: int, bounds: Array, lists: Array, operands: Any
    ) -> None:
        """Lists a part's entries without a branch, which unsorted rows would make random."""
        if start == stop:
            return
        indptr, indices, _ = operands[0]
        entries, columns = lists[start, 0], lists[start, 1]
        low, high, count = bounds[start], bounds[stop], 0
        for column in range(len(indptr) - 1):
            for entry in range(indptr[column], indptr[column + 1]):
                entries[count], columns[count] = entry, column
                count += (low <= indices[entry]) & (indices[entry] < high)
                if count == _LISTED_ENTRIES:
                    scatter(entries, columns, count, operands)
                    count = 0
        scatter(entries, columns, count, operands)

    return ParallelKernel(_scatter_own_entries, (lanes, registers))


@inlined
def _scatter_elements(entries: Array, columns: Array, count: int, operands: Any) -> None:
    (_, indices, values), dense, out, _, _ = operands
    for k in range(count):
        value, source = values[entries[k]], dense[columns[k]]
        totals = out[indices[entries[k]] * len(source) :]
        for slot in range(len(source)):
            totals[slot] = add_rounded_product(value, source[slot], totals[slot])
