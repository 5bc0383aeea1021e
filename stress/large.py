"""Repeated products on matrices large enough for threads and plans, compared with SciPy."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

import msparse as ms
from stress.inputs import Draw
from stress.large_dense import dense_work
from stress.mirror import check_dense, check_equal, require
from stress.patterns import PATTERNS, Positions
from stress.promotion import DTYPES, widened

_FEWEST_ENTRIES, _MOST_ENTRIES = 30_000, 300_000
_TURNS = 4  # plans are made by the third product, and reused by the fourth
_MOST_DENSE_ELEMENTS = 6_000_000
_MOST_DENSE_PRODUCTS = 30_000_000
_MOST_SPARSE_PRODUCTS = 2_000_000
_USUAL_LAYOUTS = (*["plain"] * 6, "strided", "read-only", "Fortran")


class Matrix:
    """A tensor in CSR or COO, and a canonical SciPy matrix that follows its values."""

    def __init__(self, draw: Draw, positions: Positions, dtype: np.dtype) -> None:
        self.draw, self.dtype, self.shape = draw, dtype, positions.shape
        height, width = positions.shape
        distinct, slots = np.unique(positions.rows * width + positions.columns, return_inverse=True)
        rows, columns = np.divmod(distinct, width)
        layout = draw.one_of((*["sorted CSR"] * 5, "unsorted CSR", "sorted COO", "unsorted COO"))
        if layout.startswith("sorted"):
            slots = np.arange(len(distinct))
        else:
            slots = _generator(draw).permutation(slots)
            if draw.chance(0.5):  # without duplicates, kernels read the values where they lie
                slots = _generator(draw).permutation(len(distinct))
            if layout.endswith("CSR"):
                slots = slots[rows[slots].argsort(kind="stable")]
        draw.note(layout, dtype, positions.shape, len(slots), "entries at", len(distinct), "cells")
        self._slots = slots
        self._structure = columns, rows.searchsorted(np.arange(height + 1))

        index_dtype = draw.one_of((np.int32, np.int64))
        if layout.endswith("CSR"):
            indptr = rows[slots].searchsorted(np.arange(height + 1))
            format, indices = ms.CSRTensor, [indptr, columns[slots]]
        else:
            format, indices = ms.COOTensor, [np.stack([rows[slots], columns[slots]], axis=1)]
        parts = [array.astype(index_dtype) for array in indices]
        values = ms.from_numpy(self._new_values())
        self.tensor = format(*parts, values, positions.shape).to(draw.device)

    def change_values(self) -> None:
        values = ms.from_numpy(self._new_values()).to(self.draw.device)
        if self.draw.chance(0.7):
            self.tensor.values[...] = values
        else:
            self.tensor = self.tensor.with_values(values)

    def check_unchanged(self) -> None:
        check_equal(self.tensor.values.asnumpy(), self._values)

    def _new_values(self) -> np.ndarray:
        self._values = self.draw.numbers(self._slots.shape, self.dtype)
        if self.draw.chance(0.1):  # as in an unweighted graph
            self._values[...] = 1
        sums = np.zeros(len(self._structure[0]), self.dtype)
        np.add.at(sums, self._slots, self._values)
        self.oracle = sp.csr_array((widened(sums, self.dtype), *self._structure), self.shape)
        return self._values.copy()


def large_chain(draw: Draw) -> None:
    """Take two or three steps on one pattern, each repeated with new values, then dense ones."""
    pattern, positions = draw.one_of(PATTERNS), None
    draw.begin(f"construct {pattern.__name__}")
    while positions is None or not _FEWEST_ENTRIES <= len(positions.rows) <= _MOST_ENTRIES:
        positions = pattern(_generator(draw), int(_FEWEST_ENTRIES * 10 ** draw.random.random()))
    vectorised = [name for name in draw.dtypes if name in ("float32", "float64")]
    dtype = DTYPES[draw.one_of(vectorised)] if vectorised and draw.chance(0.9) else draw.dtype()
    a = Matrix(draw, positions, dtype)
    for step in draw.random.sample(_STEPS, 2 + draw.below(2)):
        draw.begin(step.__name__)
        take_turn = step(draw, a)
        for turn in range(_TURNS):
            draw.note("turn", turn + 1)
            take_turn()
            a.check_unchanged()
            a.change_values()
        draw.check_unchanged()
    draw.begin("dense_work")
    for _ in range(_TURNS):
        dense_work(draw)


Turn = Callable[[], None]


def mv(draw: Draw, a: Matrix) -> Turn:
    return lambda: _check_product(draw, a.tensor, a.oracle, ())


def mm(draw: Draw, a: Matrix) -> Turn:
    width = _width(draw, a)
    return lambda: _check_product(draw, a.tensor, a.oracle, (width,))


def dense_times_sparse(draw: Draw, a: Matrix) -> Turn:
    rows = () if draw.chance(0.6) else (_width(draw, a),)

    def turn() -> None:
        x = _operand(draw, (*rows, a.shape[0]), a.dtype)
        expected = (a.oracle.T @ widened(x.T, a.dtype)).T
        check_dense(draw.given(x, _USUAL_LAYOUTS) @ a.tensor, _rounded(expected, a.dtype))

    return turn


def transpose(draw: Draw, a: Matrix) -> Turn:
    columns = () if draw.chance(0.6) else (_width(draw, a),)

    def turn() -> None:
        transposed, expected = a.tensor.T, a.oracle.T.tocsr()
        _check_canonical(transposed, expected, a.dtype)
        _check_product(draw, transposed, expected, columns)

    return turn


def optimize(draw: Draw, a: Matrix) -> Turn:
    def turn() -> None:
        frozen, expected = a.tensor.optimize(), a.oracle
        a.change_values()
        _check_canonical(frozen, expected, a.dtype)
        for columns in ((), (), (_width(draw, a),) if draw.chance(0.2) else ()):
            _check_product(draw, frozen, expected, columns)

    return turn


def sparse_times_sparse(draw: Draw, a: Matrix) -> Turn:
    b = _partner(draw, a)
    pattern = _ones(a.oracle) @ _ones(b.oracle)
    pattern.sort_indices()
    cells = _flat_cells(pattern)

    def turn() -> None:
        if b is not a:
            b.change_values()
        nonzero = a.oracle @ b.oracle  # SciPy drops the zeros that msparse must keep
        nonzero.sort_indices()
        pattern.data = np.zeros(pattern.nnz, nonzero.dtype)
        pattern.data[cells.searchsorted(_flat_cells(nonzero))] = nonzero.data
        _check_canonical(a.tensor @ b.tensor, pattern, a.dtype)

    return turn


_STEPS = mv, mm, dense_times_sparse, transpose, optimize, sparse_times_sparse


def _generator(draw: Draw) -> np.random.Generator:
    return np.random.default_rng(draw.random.getrandbits(64))


def _width(draw: Draw, a: Matrix) -> int:
    affordable = min(_MOST_DENSE_ELEMENTS // max(a.shape), _MOST_DENSE_PRODUCTS // a.oracle.nnz)
    width = draw.one_of((int(301 ** draw.random.random()), 2 ** draw.below(9), 1 + draw.below(300)))
    return width if width <= affordable else 1 + draw.below(affordable)


def _operand(draw: Draw, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Small numbers, at times with NaN and infinities, which only stored entries may meet."""
    x = draw.numbers(shape, dtype)
    if dtype.kind == "f" and draw.chance(0.4):
        flat = x.reshape(-1)
        for position in (0, -1, *(draw.below(x.size) for _ in range(draw.one_of((1, 30))))):
            flat[position] = draw.one_of((np.nan, np.inf, -np.inf, 1))
    return x


def _rounded(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)


def _check_product(
    draw: Draw, tensor: ms.SparseTensor, oracle: sp.csr_array, columns: tuple[int, ...]
) -> None:
    dtype, multiply = tensor.dtype, tensor.mm if columns else tensor.mv
    x = _operand(draw, (oracle.shape[1], *columns), dtype)
    expected, given = oracle @ widened(x, dtype), draw.given(x, _USUAL_LAYOUTS)
    if dtype.kind == "b" or draw.chance(0.7):
        result = multiply(given)
    else:
        before, beta = draw.numbers(expected.shape, dtype), draw.one_of((0, 1, 3))
        draw.note("alpha 2, beta", beta)
        expected = 2 * expected + beta * widened(before, dtype)
        if beta == 0 and dtype.kind == "f":
            before[...] = np.nan
        result = multiply(given, out=ms.from_numpy(before).to(draw.device), alpha=2, beta=beta)
    check_dense(result, _rounded(expected, dtype))
    if draw.chance(0.3):  # a result that is kept must not be handed out again
        draw.watch(result)


def _partner(draw: Draw, a: Matrix) -> Matrix:
    """`a` itself, or a matrix of its transposed pattern, or of a random one: what is affordable."""
    height, width = a.shape
    lengths, uses = np.diff(a.oracle.indptr), np.bincount(a.oracle.indices, minlength=width)
    if height == width and uses @ lengths < _MOST_SPARSE_PRODUCTS and draw.chance(0.7):
        draw.note("times itself")
        return a
    if uses @ uses < _MOST_SPARSE_PRODUCTS and draw.chance(0.5):
        rows = np.arange(height).repeat(lengths)
        return Matrix(draw, Positions(a.oracle.indices.astype(int), rows, (width, height)), a.dtype)
    rng, columns = _generator(draw), draw.one_of((50, 1000, 70_000, 1_000_000))
    longest = min(_MOST_SPARSE_PRODUCTS // a.oracle.nnz, _MOST_ENTRIES // width + 1)
    rows = np.arange(width).repeat(rng.integers(0, longest + 1, width))
    positions = Positions(rows, rng.integers(columns, size=len(rows)), (width, columns))
    return Matrix(draw, positions, a.dtype)


def _ones(matrix: sp.csr_array) -> sp.csr_array:
    return sp.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)


def _flat_cells(matrix: sp.csr_array) -> np.ndarray:
    starts = np.arange(matrix.shape[0]) * matrix.shape[1]
    return starts.repeat(np.diff(matrix.indptr)) + matrix.indices


def _check_canonical(result: ms.SparseTensor, expected: sp.csr_array, dtype: np.dtype) -> None:
    """`result` must have the sorted, distinct entries of a SciPy CSR matrix, in that order."""
    require(result.shape == expected.shape, "the shape is wrong")
    indices = result.indices.asnumpy()
    if isinstance(result, ms.CSRTensor):
        require(np.array_equal(result.indptr.asnumpy(), expected.indptr), "indptr is wrong")
        require(np.array_equal(indices, expected.indices), "the columns are wrong")
    else:
        cells = np.ravel_multi_index(tuple(indices.T), expected.shape)
        require(np.array_equal(cells, _flat_cells(expected)), "the positions are wrong")
    check_equal(result.values.asnumpy(), _rounded(expected.data, dtype))
