"""Calls of the toolbox, the solvers, the optimizers and the layers, each with its right result."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.special import log_softmax

import msparse as ms
from msparse import linalg, sparse
from msparse.sparse.nn import functional
from stress.formulas import OPTIMIZERS, added_rows, dense_attention, descent
from stress.vector_calls import REPEATS, Call, banded, integers, same_entries, uneven


def _largest_in_rows(matrix: sp.csr_array, k: int) -> sp.csr_array:
    rows, columns = matrix.tocoo().coords
    order = np.lexsort((columns, -matrix.data, rows))
    kept = order[np.arange(matrix.nnz) - matrix.indptr[rows] < k]
    return sp.csr_array((matrix.data[kept], (rows[kept], columns[kept])), matrix.shape)


def structure_calls(matrix: sp.csr_array) -> Iterator[Call]:
    """On a square matrix of positive entries."""
    a, other, factor = (
        ms.from_scipy(matrix.copy()),
        matrix.T.tocsr(),
        banded(3, [0, 2], matrix.dtype),
    )
    b, square = ms.from_scipy(other.copy()), matrix @ matrix
    results: dict[str, tuple[object, object]] = {
        "kron": (sparse.kron(a, ms.from_scipy(factor)), sp.kron(matrix, factor, "csr")),
        "tril": (sparse.tril(a), sp.tril(matrix)),
        "triu": (sparse.triu(a, 1), sp.triu(matrix, 1)),
        "block_array": (
            sparse.block_array([[a, b], [None, a]]),
            sp.block_array([[matrix, other], [None, matrix]]),
        ),
        "A > B": (a > b, matrix > other),
        "maximum": (a.maximum(b), matrix.maximum(other)),
        "multiply": (a.multiply(b), matrix.multiply(other)),
        "topk": (a.topk(3), _largest_in_rows(matrix, 3)),
        "topk_matmul": (sparse.topk_matmul(a, a, 3), _largest_in_rows(square, 3)),
        "masked": (sparse.masked_matmul(a, a, b).eliminate_zeros(), square.multiply(other > 0)),
    }
    for name, (found, expected) in results.items():
        yield from same_entries(name, found, expected.tocsr())
    yield Call("argmax", a.argmax(1, keepdims=False), matrix.argmax(1))
    for width in (1, 3):
        x = integers(matrix.dtype, matrix.shape[1], width)
        shortest = np.full_like(x, np.inf)
        np.minimum.at(shortest, matrix.tocoo().row, matrix.data[:, None] + x[matrix.indices])
        yield Call("min-plus", a.mm(x, reduce="min", combine="add"), shortest)


def solver_calls(size: int, dtype: str) -> Iterator[Call]:
    """Each right-hand side is made from its solution."""
    strict = banded(size, [-9, -1], dtype)
    matrix = (strict + strict.conj().T + 64 * sp.eye_array(size, dtype=dtype)).tocsr()
    a, x = ms.from_scipy(matrix.copy()), integers(dtype, size)
    for solve, factorise in (
        (linalg.cg, linalg.ic0),
        (linalg.bicgstab, linalg.ilu0),
        (linalg.gmres, linalg.jacobi),
    ):
        found = solve(a, matrix @ x, rtol=1e-6, M=factorise(a)).x
        yield Call(f"{solve.__name__} with {factorise.__name__}", found, x, tolerance=1e-2)
    for known in (x, integers(dtype, size, 3)):
        b = matrix @ known
        yield Call("cg with amg", linalg.cg(a, b, rtol=1e-6, M=linalg.amg(a)).x, known, 1e-2)
        yield Call("solve", linalg.solve(a, b), known, tolerance=1e-2)
        yield Call("lu", linalg.lu(a)(b), known, tolerance=1e-4)
        for is_lower, triangle in ((True, sp.tril), (False, sp.triu)):
            found = linalg.solve_triangular(a, triangle(matrix, format="csr") @ known, is_lower)
            yield Call("solve_triangular", found, known)


def training_calls(rows: int, width: int, dtype: str) -> Iterator[Call]:
    """Lookups repeat some rows, and include the first and the last."""
    table, rate = integers(dtype, rows, width), 2**-10
    ids = np.append(np.random.default_rng(0).integers(rows, size=rows // 2), [0, rows - 1])
    slopes = integers(dtype, len(ids), width)
    yield Call("index_add", ms.index_add(table, 0, ids, slopes), added_rows(table, ids, slopes))
    losses = ms.cross_entropy(table, np.full(rows, width - 1), reduction="none")
    yield Call("cross_entropy", losses, -log_softmax(table.astype(float), 1)[:, -1], tolerance=1e-3)
    yield Call("softplus", ms.softplus(table), np.logaddexp(0, table))
    yield Call("logsigmoid", ms.logsigmoid(table), -np.logaddexp(0, -table))
    for name, options in OPTIMIZERS.items():
        for is_lazy in (False, True):
            weights = ms.from_numpy(table.copy()).requires_grad_()
            optimizer = getattr(ms.optim, name)([weights], lr=rate, **options)
            for _ in range(REPEATS):
                optimizer.zero_grad()
                ms.index_select(weights, 0, ids, sparse_grad=is_lazy).backward(slopes)
                optimizer.step()
                optimizer.load_state_dict(optimizer.state_dict())
            moved = table - rate * descent(name, table, [(ids, slopes)] * REPEATS, is_lazy)
            yield Call(name, weights.detach(), moved, tolerance=1e-5)


def convolution_calls(size: int, channels: int, width: int, dtype: str) -> Iterator[Call]:
    """On a line of cells, of which every third is empty."""
    is_stored = np.arange(size) % 3 != 1
    line, slopes = (is_stored[:, None] * integers(dtype, size, n) for n in (channels, width))
    places, taps = np.outer(is_stored.nonzero(), [0, 0, 0, 1]), integers(dtype, 3, channels, width)
    values, weights = (ms.from_numpy(it).requires_grad_() for it in (line[is_stored], taps))
    x = ms.COOTensor(places, values, (1, 1, 1, size, channels))
    result = functional.subm_conv3d(x, weights[None, None]).values
    result.backward(slopes[is_stored])
    near, near_slopes = (
        np.stack([np.pad(it, [(1, 1), (0, 0)])[tap : tap + size][is_stored] for tap in range(3)])
        for it in (line, slopes)
    )
    yield Call("convolution", result.detach(), (near @ taps).sum(0))
    yield Call("its values' gradient", values.grad, (near_slopes[::-1] @ taps.mT).sum(0))
    yield Call("its weights' gradient", weights.grad, near.mT @ slopes[is_stored])
    pooled = functional.max_pool3d(x.detach(), (1, 1, 3), 1, (0, 0, 1)).to_dense()
    yield Call("pooling", pooled.asnumpy()[0, 0, 0, is_stored], near.max(0))


def attention_calls(queries: int, width: int, dtype: str) -> Iterator[Call]:
    mask = uneven(queries, 21, dtype)
    operands = [integers(dtype, 1, 2, length, width) / 8 for length in (queries, 21, 21)]
    found = functional.attention(*operands, ms.from_scipy(mask))
    yield Call("attention", found, dense_attention(*operands, mask.toarray() > 0), tolerance=1e-4)


def shared_dense_calls(dtype: str) -> Iterator[Call]:
    """On arrays so large that the threads share NumPy's work."""
    array = integers(dtype, 40_001, 67)
    x = ms.from_numpy(array).requires_grad_()
    totals = (ms.relu(x - 3) * x).sum(0)
    totals.sum().backward()
    yield Call("shared sums", totals.detach(), (np.maximum(array - 3, 0) * array).sum(0))
    yield Call("their gradient", x.grad, (array > 3) * (2 * array - 3))


def toolbox_calls(size: int, dtype: str) -> Iterator[Call]:
    yield from structure_calls(uneven(size, size, dtype))
    yield from solver_calls(size, dtype)
    yield from training_calls(size, 1 + size % 19, dtype)
    yield from convolution_calls(size, 1 + size % 5, 1 + size % 19, dtype)
    yield from attention_calls(size, 1 + size % 19, dtype)
