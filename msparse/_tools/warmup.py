"""Public calls that, between them, compile every CPU kernel for a dtype.

A product picks its kernel by the size and pattern of its matrix, so each call runs on several.
"""

import multiprocessing
import operator
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.descent import Descent, Moments
from msparse._core.patterns.validation import checked_edges
from msparse._dense.products.grouped import grouped_mm
from msparse._sparse import softmax
from msparse._sparse.convolution.layers import convolution
from msparse._sparse.convolution.windows import sliding
from msparse._sparse.kronecker import kronecker
from msparse._sparse.products import over_edges
from msparse._sparse.products.partial import top_products
from msparse._sparse.solving import krylov
from msparse._sparse.solving.factors import diagonal_factor, incomplete_lu
from msparse._sparse.solving.multigrid import Hierarchy
from msparse._sparse.solving.operators import Product
from msparse._sparse.solving.residuals import precise_residual, term_sizes
from msparse._sparse.solving.restarts import Stopping, iterate
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse.classes import COOTensor, CSRTensor
from msparse._tools import warmup_scipy
from msparse.kernels_cpu.compiler import deferral, simd
from msparse.kernels_cpu.compiler.callbacks import call_each
from msparse.kernels_cpu.compiler.driver import driver_address
from msparse.kernels_cpu.compiler.threads import pool
from msparse.kernels_cpu.descent import descend
from msparse.kernels_cpu.line_forms import count_forms
from msparse.kernels_cpu.tiles import TILE_REGISTERS

_REPEATS = 3  # a pattern is tuned on its third product
_UNCACHED_BYTES = 8 << 20  # mm prefetches a dense operand this large

Step = tuple[str, Callable[[], None]]


def steps(dtypes: Sequence[str], widths: Sequence[int] | None) -> Iterator[Step]:
    """The work, in titled parts, the longest first. None stands for every width."""
    for dtype in dtypes:
        yield f"{dtype} mv", partial(_mv, dtype)
        yield f"{dtype} mv of unsorted entries", partial(_permuted_mv, dtype)
        yield f"{dtype} other operations", partial(_other_operations, dtype)
        yield f"{dtype} SciPy's routines", partial(warmup_scipy.routines, dtype)
        yield f"{dtype} sparse @ sparse", partial(_sparse_products, dtype)
        yield f"{dtype} mv after optimize()", partial(_optimized_mv, dtype)
        yield f"{dtype} solvers", partial(_solvers, dtype)
        yield f"{dtype} messages of PyG", partial(_over_edges, dtype)
        yield f"{dtype} convolutions", partial(_convolutions, dtype)
        yield f"{dtype} dense products", partial(_dense_products, dtype)
        yield f"{dtype} optimizers", partial(_optimizers, dtype)
    yield "threads and files", _without_dtype
    for dtype in dtypes:
        for width in _width_of_each_tile(dtype) if widths is None else widths:
            yield f"{dtype} mm and backward, {width} columns", partial(_mm, dtype, width)


def run(step: Step) -> tuple[str, float]:
    """The step's title, and the seconds that it took."""
    patience, deferral.patience, start = deferral.patience, 0, perf_counter()
    try:
        step[1]()
    finally:
        deferral.patience = patience
    return step[0], perf_counter() - start


def end_with_parent() -> None:
    """Make a worker leave Ctrl-C to its parent, and never outlive it."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()


def _width_of_each_tile(dtype: str) -> list[int]:
    lanes = simd.register_bytes() // np.dtype(dtype).itemsize
    whole = TILE_REGISTERS * lanes
    return [*range(1, lanes), *range(lanes, whole + 1, lanes), 2 * whole]


def _from_coordinates(rows: Array, columns: Array, shape: tuple[int, int], dtype: str) -> CSRTensor:
    """Sorted and free of duplicates, like the matrices that most products get."""
    rows, columns = np.divmod(np.unique(rows.astype(np.int64) * shape[1] + columns), shape[1])
    indptr = rows.searchsorted(np.arange(shape[0] + 1))
    return CSRTensor(indptr, columns, np.ones(len(columns), dtype), shape)


def _scattered(rows: int, columns: int, mean_length: int, dtype: str) -> CSRTensor:
    rng, entries = np.random.default_rng(0), rows * mean_length
    coordinates = rng.integers(rows, size=entries), rng.integers(columns, size=entries)
    return _from_coordinates(*coordinates, (rows, columns), dtype)


def _banded(rows: int, dtype: str) -> CSRTensor:
    length = 5
    indptr, columns = np.arange(rows + 1) * length, np.arange(rows)[:, None] + np.arange(length)
    return CSRTensor(indptr, columns.ravel(), np.ones(columns.size, dtype), (rows, rows + length))


def _in_threes(matrix: CSRTensor) -> CSRTensor:
    """Each row three times, as in finite elements."""
    return matrix[np.arange(matrix.shape[0]).repeat(3)]


def _kinds(dtype: str) -> Iterator[CSRTensor]:
    yield _scattered(100, 100, 4, dtype)
    for columns in (30_000, 70_000):  # a tuned product has 16-bit indices where they fit
        yield _scattered(30_000, columns, 3, dtype)
        yield _scattered(30_000, columns, 12, dtype)
        yield _scattered(500, columns, 100, dtype)
        yield _in_threes(_scattered(500, columns, 20, dtype))
    yield _scattered(200, 200, 40, dtype)  # a pruned layer
    yield _banded(10_000, dtype)
    yield _scattered(30_000, 70_000, 75, dtype)  # beyond the cache


def _ones(matrix: Any, *shape: int) -> Tensor:
    return Tensor(np.ones(shape, matrix.dtype))


def _multiply(matrix: CSRTensor | COOTensor, *width: int) -> None:
    dense, out = (_ones(matrix, extent, *width) for extent in matrix.shape[::-1])
    multiply = matrix.mm if width else matrix.mv
    for _ in range(_REPEATS):
        multiply(dense)
    multiply(dense, out=out, alpha=2)


def _differentiate(operation: Callable[..., Any], *operands: Any) -> None:
    """Once with no gradient, and once with all."""
    operation(*operands)
    result = operation(*(operand.detach().requires_grad_() for operand in operands))
    getattr(result, "values", result).sum().backward()


def _unsorted(matrix: CSRTensor) -> COOTensor:
    listed = matrix.to_coo()
    return COOTensor(listed.indices.asnumpy()[::-1], listed.values.asnumpy()[::-1], matrix.shape)


def _without_dtype() -> None:
    call_each(lambda item: None, 1, 0)
    for is_crowded in False, True:
        driver_address(0, is_crowded)
    count_forms(b"\n")


def _mv(dtype: str) -> None:
    for matrix in _kinds(dtype):
        _multiply(matrix)
        _differentiate(operator.matmul, _ones(matrix, matrix.shape[0]), matrix)
        _ = [matrix.T for _ in range(_REPEATS + 1)]


def _permuted_mv(dtype: str) -> None:
    for matrix in _kinds(dtype):
        _multiply(_unsorted(matrix))


def _optimized_mv(dtype: str) -> None:
    for matrix in _kinds(dtype):
        _multiply(matrix.optimize())


def _sparse_products(dtype: str) -> None:
    for size, mean_length in ((30_000, 2), (1000, 30)):
        matrix = _scattered(size, size, mean_length, dtype)
        for _ in range(_REPEATS):
            _differentiate(operator.matmul, matrix, matrix)
        _in_threes(matrix) @ matrix
        top_products(matrix, matrix, 2, 0)
        _differentiate(
            partial(CSRTensor.mv, reduce="min", combine="add"), matrix, _ones(matrix, size)
        )
        matrix.mm(_ones(matrix, size, 2), reduce="min", combine="add")


def _other_operations(dtype: str) -> None:
    matrix, rows = _scattered(600, 600, 600, dtype), np.arange(600)[::-2]
    parts = matrix.indptr.asnumpy(), matrix.indices.asnumpy()
    values, shape = np.ones((matrix.nnz(), 2), dtype), (*matrix.shape, 2)
    wide = CSRTensor(*parts, values, shape)
    repeating = [CSRTensor(parts[0], parts[1] // 2, it.values, it.shape) for it in (matrix, wide)]
    for sparse in (matrix, wide, *repeating, *map(_unsorted, (matrix, wide, *repeating))):
        for operation in (
            lambda x: x + x[::-1],
            lambda x: x[rows][:, rows],
            lambda x: x[rows, rows].sum() + x.diagonal().sum(),
            lambda x: (x * x[::-1]).eliminate_zeros(),
            lambda x: x.topk(2).multiply(x),
            lambda x: (x != x[::-1]).sum() + x.sum(),
            lambda x: x.norm(axis=0).sum() + x.count_nonzero(0).sum() + x.count_nonzero(1).sum(),
            lambda x: (x > x[::-1]).sum() + x.argmax(0).sum() + x.argmax(1).sum() + x.trace().sum(),
            lambda x: x.T.to_dense(),
            lambda x: x.sum(0).sum() + x.sum(1).sum() + x.sum(),
            lambda x: x.var(0).sum() + x.var(1).sum(),
            lambda x: x.max(0).sum() + x.max(1).sum(),
            lambda x: softmax.softmax(x, 1),
        ):
            _differentiate(operation, sparse)
    _differentiate(partial(kronecker, format=None), matrix[:1], matrix[:1])
    dense = matrix.to_dense()
    _differentiate(lambda x: x.T.to_csr().to_coo(), dense)
    for table in dense, dense[0]:
        _differentiate(lambda x: x[[0, 0]], table)
    for source in ("bool", "int32", "int64", "float32", "float64"):
        dense.to(source).to(dtype)
        dense.to(source).to_csr().T.astype(dtype)


def _solvers(dtype: str) -> None:
    matrix = _from_coordinates(np.array([0, 0, 1]), np.array([0, 1, 1]), (2, 2), dtype)
    b = np.ones(2, dtype)
    for factors in diagonal_factor(matrix), incomplete_lu(matrix):
        sweeps = factors.operator(matrix.dtype)
        iterate(
            krylov.CG, Product.of(matrix, matrix.dtype), sweeps, b, None, Stopping(0, 0, maxiter=2)
        )
    rows, offsets = np.arange(300) // 3, np.arange(300) % 3 - 1
    ring = _from_coordinates(rows, (rows + offsets) % 100, (100, 100), dtype)
    cycle = Hierarchy(ring.with_diagonal(-3).to_csr()).operator(ring.dtype)
    for M in cycle, cycle.rough():
        M(np.ones(100, dtype))
    A = Product.of(matrix, matrix.dtype)
    precise_residual(A, b, b, term_sizes(A, b))


def _over_edges(dtype: str) -> None:
    graph, x = checked_edges(np.arange(1), np.arange(1), (1, 1)), np.ones((1, 1, 1), dtype)
    over_edges.tied_gradient(graph, x[0], x[0], x[0])
    over_edges.summed_slopes(graph, x, x, over_edges.rectified_scores(graph, x, x, x[0], 0), 0, 0)


def _convolutions(dtype: str) -> None:
    window = sliding((1, 1, 1), (1, 1, 1), 1, 0, 1)
    x = COOTensor(np.zeros((1, 4), int), np.ones((1, 1), dtype), (1,) * 5)
    for channels in 1, 8, 16, 32, 64:  # which between them take each number of registers
        weight = Tensor(np.ones((1, 1, 1, 1, channels), dtype)).requires_grad_()
        convolution(x, weight, None, window, is_submanifold=False).values.sum().backward()


def _dense_products(dtype: str) -> None:
    operands = [Tensor(np.ones((200, 200), dtype))] * 2
    grouped_mm(operands, operands)
    grouped_mm([operands[0][:1]], operands[:1])
    Tensor(np.ones((1000, 1000), dtype)).topk(1)


def _optimizers(dtype: str) -> None:
    weights = np.ones((1, 1), dtype)
    for mean, square, peak in (0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0), (1, 1, 1):
        moments = Moments(
            *(weights.copy() if is_used else None for is_used in (mean, square, peak))
        )
        descend(weights, moments, weights.copy(), None, Descent(rate=0))


def _mm(dtype: str, width: int) -> None:
    columns = _UNCACHED_BYTES // (width * np.dtype(dtype).itemsize)
    for matrix in (_scattered(100, 10, 4, dtype), _scattered(8000, columns, 4, dtype)):
        _multiply(matrix, width)
        for reduce in ("sum", "mean", "max"):
            _differentiate(partial(_reduced, reduce), matrix, _ones(matrix, matrix.shape[1], width))
    warmup_scipy.products(dtype, width)
    _multiply(_scattered(20, columns, 2000, dtype), width)
    _multiply(_in_threes(_scattered(500, 500, 20, dtype)), width)
    _multiply(_scattered(256 * pool.count, 512, 150, dtype), width)  # a pruned layer


def _reduced(reduce: Any, matrix: CSRTensor, dense: Tensor) -> Tensor:
    return matrix.mm(dense, reduce=reduce)
