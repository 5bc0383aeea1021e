"""Steps that move entries: each does to the mask of stored elements what it does to the values."""

from collections.abc import Callable

import numpy as np

from msparse import sparse
from stress.formulas import among_largest
from stress.inputs import INDEX_DTYPES, Draw
from stress.mirror import COO, CSR, ROW, Mirror, any_sparse, check_dense, check_sparse
from stress.promotion import promoted
from stress.steps.registry import has_rows, is_factor, is_matrix, is_real, matrix_axes, step


def _check_moved(
    draw: Draw,
    result: object,
    a: Mirror,
    move: Callable[..., np.ndarray],
    format: type | None = None,
) -> Mirror:
    return check_sparse(draw, result, move(a.dense), move(a.stored), format)


def _slice(draw: Draw, extent: int) -> slice:
    start, stop = (
        draw.below(2 * extent + 3) - extent - 1 if draw.chance(0.3) else None for _ in range(2)
    )
    return slice(start, stop, draw.one_of((None, None, None, 2, -1, -2)))


def _positions(draw: Draw, extent: int, count: int) -> np.ndarray:
    positions = [draw.below(2 * extent) - extent for _ in range(count if extent else 0)]
    return np.array(positions, draw.one_of(INDEX_DTYPES))


@step(has_rows, weight=4)
def transpose(draw: Draw, a: Mirror) -> Mirror:
    axes, format = matrix_axes(a), COO if a.format is ROW else a.format
    return _check_moved(draw, a.tensor.T, a, lambda array: array.swapaxes(*axes), format)


@step(has_rows)
def permute(draw: Draw, a: Mirror) -> Mirror:
    order = draw.random.sample(range(a.dense.ndim), a.dense.ndim)
    draw.note(order)
    return _check_moved(draw, sparse.transpose(a.tensor, order), a, lambda x: x.transpose(order))


@step(lambda a: a.dense.size > 0)
def reshape(draw: Draw, a: Mirror) -> Mirror:
    shape = draw.random.sample(a.shape, draw.below(min(a.dense.ndim, 3) + 1))
    shape.insert(draw.below(len(shape) + 1), -1)
    draw.note(shape)
    return _check_moved(draw, sparse.reshape(a.tensor, shape), a, lambda x: x.reshape(shape))


@step(weight=2)
def slices(draw: Draw, a: Mirror) -> Mirror | None:
    key = tuple(
        draw.below(2 * extent) - extent if extent and draw.chance(0.2) else _slice(draw, extent)
        for extent in a.shape[: draw.below(a.dense.ndim) + 1]
    )
    draw.note(key)
    result = a.tensor[key if len(key) > 1 else key[0]]
    if sum(isinstance(part, int) for part in key[: a.sparse_ndim]) == a.sparse_ndim:
        return check_dense(result, a.dense[key])
    return _check_moved(draw, result, a, lambda array: array[key])


@step(weight=2)
def select(draw: Draw, a: Mirror) -> Mirror:
    axis = draw.below(a.dense.ndim)
    extent, whole = a.shape[axis], (slice(None),) * axis
    is_mask = draw.chance(0.3)
    chosen = draw.numbers((extent,), np.dtype(bool)) if is_mask else _positions(draw, extent, 3)
    draw.note("axis", axis, chosen)
    given = draw.given(chosen)
    result = a.tensor[(*whole, given) if axis else given]
    return _check_moved(draw, result, a, lambda array: array[(*whole, chosen)], a.format)


@step(lambda a: has_rows(a) and a.dense.size > 0)
def elements(draw: Draw, a: Mirror) -> None:
    count = draw.below(5)
    key = tuple(_positions(draw, extent, count) for extent in a.shape[: max(a.sparse_ndim, 2)])
    draw.note(key)
    check_dense(a.tensor[tuple(map(draw.given, key))], a.dense[key])


@step(has_rows)
def diagonal(draw: Draw, a: Mirror) -> None:
    offset, axes = draw.below(7) - 3, matrix_axes(a)
    draw.note("offset", offset)
    expected = np.moveaxis(a.dense.diagonal(offset, *axes), -1, axes[0])
    check_dense(a.tensor.diagonal(offset), expected)


@step(has_rows, weight=2)
def stack(draw: Draw, a: Mirror) -> Mirror:
    axis = draw.below(2)
    shape = (*a.shape[:axis], *draw.extents(1), *a.shape[axis + 1 :])
    b = a if draw.chance(0.2) else any_sparse(draw, shape, draw.dtype(a.dtype))
    draw.note("axis", axis)
    result = (sparse.hstack if axis else sparse.vstack)([a.tensor, b.tensor])
    dtype = promoted(a.dtype, b.dtype)
    expected = np.concatenate([a.dense.astype(dtype), b.dense.astype(dtype)], axis)
    return check_sparse(draw, result, expected, np.concatenate([a.stored, b.stored], axis), None)


@step(is_matrix)
def block_diag(draw: Draw, a: Mirror) -> Mirror:
    b = any_sparse(draw, draw.extents(2), draw.dtype(a.dtype))

    def corner_to_corner(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        (rows, columns), dtype = first.shape, promoted(first.dtype, second.dtype)
        joined = np.zeros((rows + second.shape[0], columns + second.shape[1]), dtype)
        joined[:rows, :columns], joined[rows:, columns:] = first, second
        return joined

    result, expected = sparse.block_diag([a.tensor, b.tensor]), corner_to_corner(a.dense, b.dense)
    return check_sparse(draw, result, expected, corner_to_corner(a.stored, b.stored), None)


@step(is_matrix)
def block_array(draw: Draw, a: Mirror) -> Mirror:
    beside = any_sparse(draw, (a.shape[0], *draw.extents(1)), a.dtype)
    below = any_sparse(draw, (*draw.extents(1), a.shape[1]), a.dtype)
    result = sparse.block_array([[a.tensor, beside.tensor], [below.tensor, None]])
    corner = np.zeros((below.shape[0], beside.shape[1]), bool)
    expected = np.block([[a.dense, beside.dense], [below.dense, corner]])
    stored = np.block([[a.stored, beside.stored], [below.stored, corner]])
    return check_sparse(draw, result, expected, stored, None)


@step(lambda a: is_matrix(a) and max(a.shape) <= 5)
def kron(draw: Draw, a: Mirror) -> Mirror:
    b = any_sparse(draw, draw.extents(2), draw.dtype(a.dtype))
    result, dtype = sparse.kron(a.tensor, b.tensor), promoted(a.dtype, b.dtype)
    expected, stored = (
        np.kron(a.dense.astype(dtype), b.dense.astype(dtype)),
        np.kron(a.stored, b.stored),
    )
    return check_sparse(draw, result, expected, stored, CSR if a.format is CSR else COO)


@step(is_factor)
def triangle(draw: Draw, a: Mirror) -> Mirror:
    name, offset = draw.one_of(("tril", "triu")), draw.below(7) - 3
    draw.note(name, offset)
    result = getattr(sparse, name)(a.tensor, offset)
    return _check_moved(draw, result, a, lambda array: getattr(np, name)(array, offset))


@step(lambda a: is_matrix(a) and a.dense.size > 0)
def with_diagonal(draw: Draw, a: Mirror) -> Mirror:
    offset = draw.below(sum(a.shape) - 1) - a.shape[0] + 1
    draw.note("offset", offset)
    band, expected = np.eye(*a.shape, offset, bool), a.dense.copy()
    expected[band] = numbers = draw.numbers((int(band.sum()),), a.dtype)
    result = a.tensor.with_diagonal(draw.given(numbers), offset)
    return check_sparse(draw, result, expected, a.stored | band, None)


@step(lambda a: a.sparse_ndim == 2)
def from_edge_index(draw: Draw, a: Mirror) -> Mirror:
    targets, sources = np.unravel_index(a.cells, a.shape[:2])
    edges = draw.given(np.array([sources, targets], draw.one_of(INDEX_DTYPES)))
    result = sparse.from_edge_index(edges, a.tensor.values, a.shape[:2])
    return check_sparse(draw, result, a.dense, a.stored, CSR, is_canonical=False)


@step(is_real)
def topk(draw: Draw, a: Mirror) -> Mirror:
    k = draw.below(4)
    draw.note("k", k)
    kept = among_largest(a.dense, a.stored, k)
    return check_sparse(draw, a.tensor.topk(k), a.dense * kept, kept, None)
