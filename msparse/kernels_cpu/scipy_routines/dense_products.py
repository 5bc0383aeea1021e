"""`out += matrix @ dense`, for CSR and CSC."""

import functools
from collections.abc import Callable

import numpy as np
from numba import intp

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import (
    CACHE_LINE,
    Number,
    add_rounded_product,
    prefetch,
)
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined, worker_count
from msparse.kernels_cpu.matrices import CSR
from msparse.kernels_cpu.scipy_routines.arguments import Indices, OutValues, Values
from msparse.kernels_cpu.scipy_routines.pages import claim_pages, rows_of
from msparse.kernels_cpu.tiles import Tile, Tiled, lookahead, prefetch_tile, product_work, tiling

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
    _add_row_products(rows, indptr, len(indices) + rows, (indptr, indices, values), x, out)


def csc_matvec(
    rows: int,
    columns: int,
    indptr: Indices,
    indices: Indices,
    values: Values,
    x: Values,
    out: OutValues,
) -> None:
    """It uses one thread, as finding a thread's own entries costs as much as multiplying them."""
    _add_scaled_columns(columns, None, 0, (indptr, indices, values), x, out)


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
    matrix, dense = (indptr, indices, values), dense.reshape(-1, width)
    pattern = CSRIndex(indptr, indices, columns, narrows=False)
    launch = rows, indptr, product_work(pattern, dense)
    if dense.dtype.kind != "f":
        return _gather_rows(*launch, matrix, dense, out.reshape(-1, width))
    tile, edges = tiling(dense)
    tiled = dense, edges, _ahead(pattern, dense)
    return _tile_gathering_kernel(tile)(*launch, matrix, tiled, out)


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
    matrix, dense = (indptr, indices, values), dense.reshape(-1, width)
    pattern = CSRIndex(indptr, indices, rows, narrows=False)
    work = product_work(pattern, dense)
    # Every thread reads all the indices, so narrow rows leave too little work for many.
    parts = min(worker_count(work), 2 + dense[0].nbytes // 16)
    bounds = np.array([0, *_quantiles(indices, parts), rows])
    lists = np.empty((parts, 2, _LISTED_ENTRIES + CACHE_LINE), np.int64)
    tile, edges = tiling(dense) if dense.dtype.kind == "f" else (None, None)
    tiled = dense, edges, _ahead(pattern, out.reshape(-1, width))
    return _scattering_kernel(tile)(parts, None, work, bounds, lists, matrix, tiled, out)


def _ahead(pattern: CSRIndex, rows: Array) -> int:
    """How many entries ahead to prefetch their rows, or 0."""
    if pattern.nnz <= _FEW_ENTRIES:
        return 0
    return lookahead(pattern, rows) or 0


def _quantiles(indices: Array, parts: int) -> list[int]:
    sample = np.sort(indices[:: len(indices) // _SAMPLE_ENTRIES | 1])
    return [int(sample[len(sample) * part // parts]) for part in range(1, parts) if len(sample)]


@inlined
def _prefetch_stream(matrix: CSR, entry: int) -> None:
    if len(matrix.indices) > _STREAMED_ENTRIES:
        prefetch(matrix.indices, entry + _STREAM_AHEAD)
        prefetch(matrix.values, entry + _STREAM_AHEAD)


def _in_order(step: Callable[..., Number]) -> Callable[..., Number]:
    """`fold(state, matrix, line, vector)`, which takes a step for each entry of a line, in order.

    That is `state = step(state, value, index, vector)`. Indices are read four at a time, for the
    reason in `unrolling.py`.
    """
    compiled = inlined(step)

    def fold(state: Number, matrix: CSR, line: int, vector: Array) -> Number:
        indptr, indices, values = matrix
        k, last = intp(indptr[line]), intp(indptr[line + 1])
        while k + 4 <= last:
            _prefetch_stream(matrix, k)
            a, b, c, d = indices[k], indices[k + 1], indices[k + 2], indices[k + 3]
            state = compiled(compiled(state, values[k], a, vector), values[k + 1], b, vector)
            state = compiled(compiled(state, values[k + 2], c, vector), values[k + 3], d, vector)
            k += 4
        if last - k & 2:
            state = compiled(state, values[k], indices[k], vector)
            state, k = compiled(state, values[k + 1], indices[k + 1], vector), k + 2
        return compiled(state, values[k], indices[k], vector) if k < last else state

    fold.__name__ = f"{step.__name__}_fold"
    return inlined(fold)


@_in_order
def _add_to_total(total: Number, value: Number, column: int, x: Array) -> Number:
    return add_rounded_product(value, x[column], total)


@_in_order
def _add_to_out(factor: Number, value: Number, row: int, out: Array) -> Number:
    out[row] = add_rounded_product(value, factor, out[row])
    return factor


@ParallelKernel
def _add_row_products(rows: range, matrix: CSR, x: Array, out: Array) -> None:
    """`out += matrix @ x`."""
    for row in rows:
        out[row] = _add_to_total(out[row], matrix, row, x)


@ParallelKernel
def _add_scaled_columns(columns: range, matrix: CSR, x: Array, out: Array) -> None:
    """`out += matrix.T @ x`."""
    for column in columns:
        _add_to_out(x[column], matrix, column, out)


@ParallelKernel
def _gather_rows(rows: range, matrix: CSR, dense: Array, out: Array) -> None:
    """`out += matrix @ dense`, for the dtypes that have no tiles."""
    for row in rows:
        totals = out[row]
        for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
            value, source = matrix.values[entry], dense[matrix.indices[entry]]
            for k in range(len(totals)):
                totals[k] = add_rounded_product(value, source[k], totals[k])


@functools.cache
def _tile_gathering_kernel(tile: Tile) -> ParallelKernel:
    lanes, registers = tile

    def _gather_tiles(rows: range, matrix: CSR, tiled: Tiled, out: Array) -> None:
        """`out += matrix @ dense`, with a tile of the output row in registers."""
        (indptr, indices, values), (dense, edges, ahead) = matrix, tiled
        width, shape = dense.shape[1], simd.zeros(dense, lanes, registers)
        for row in rows:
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

    def _scatter_tiles(listed: Array, count: int, matrix: CSR, tiled: Tiled, out: Array) -> None:
        """Add the terms of the listed entries to their rows of `out`, by tiles."""
        (_, indices, values), (dense, edges, ahead) = matrix, tiled
        entries, columns = listed[0], listed[1]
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
        parts: range, bounds: Array, lists: Array, matrix: CSR, tiled: Tiled, out: Array
    ) -> None:
        """`out += matrix.T @ dense`, in the rows between these parts' `bounds`.

        Their entries are first listed without a branch, which unsorted rows would make random.
        """
        if parts.start == parts.stop:
            return
        (indptr, indices, _), listed = matrix, lists[parts.start]
        entries, columns = listed[0], listed[1]
        low, high, count = bounds[parts.start], bounds[parts.stop], 0
        for column in range(len(indptr) - 1):
            for entry in range(indptr[column], indptr[column + 1]):
                entries[count], columns[count] = entry, column
                count += (low <= indices[entry]) & (indices[entry] < high)
                if count == _LISTED_ENTRIES:
                    scatter(listed, count, matrix, tiled, out)
                    count = 0
        scatter(listed, count, matrix, tiled, out)

    return ParallelKernel(_scatter_own_entries, (lanes, registers))


@inlined
def _scatter_elements(listed: Array, count: int, matrix: CSR, tiled: Tiled, out: Array) -> None:
    """`_scatter_tiles` for the dtypes that have no tiles."""
    (_, indices, values), dense, entries, columns = matrix, tiled.array, listed[0], listed[1]
    for k in range(count):
        value, source = values[entries[k]], dense[columns[k]]
        totals = out[indices[entries[k]] * len(source) :]
        for slot in range(len(source)):
            totals[slot] = add_rounded_product(value, source[slot], totals[slot])
