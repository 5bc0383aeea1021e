"""Sparse tensors beside their dense NumPy equivalents, and the checks that keep the two equal."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import msparse as ms
from stress.inputs import INDEX_DTYPES, Draw, Operand, Shape, on_host

CSR, COO, ROW = FORMATS = ms.CSRTensor, ms.COOTensor, ms.RowTensor


class Mirror(NamedTuple):
    """A tensor, what it equals, which elements it stores, and the flat cell of each entry."""

    tensor: ms.SparseTensor
    dense: np.ndarray
    stored: np.ndarray
    cells: np.ndarray
    sparse_ndim: int
    is_writable: bool = True

    @property
    def format(self) -> type:
        return type(self.tensor)

    @property
    def shape(self) -> Shape:
        return self.dense.shape

    @property
    def dtype(self) -> np.dtype:
        return self.dense.dtype

    @property
    def values_shape(self) -> Shape:
        return (len(self.cells), *self.dense.shape[self.sparse_ndim :])

    def holding(self, values: np.ndarray) -> "Mirror":
        """The same entries with other values."""
        return self._replace(dense=_scattered(self.cells, values, self.shape, self.sparse_ndim))


class Parts(NamedTuple):
    """The arguments of a constructor, and the flat cell of each entry."""

    indices: dict[str, np.ndarray]
    values: np.ndarray
    cells: np.ndarray


def random_parts(
    draw: Draw, format: type, shape: Shape, sparse_ndim: int, dtype: DTypeLike
) -> Parts:
    """Entries that are sorted and distinct, or shuffled, or shuffled with duplicates."""
    sparse_shape = shape[:sparse_ndim]
    room = math.prod(sparse_shape)
    count = draw.below(min(room + 2, 24)) + 1 if room and draw.chance(0.95) else 0
    drawn, order = [draw.below(room) for _ in range(count)], draw.below(3)
    if order < 2:
        drawn = sorted(set(drawn)) if order else list(dict.fromkeys(drawn))
    if format is CSR:
        drawn.sort(key=lambda cell: cell // sparse_shape[-1])
    cells, index_dtype = np.array(drawn, np.intp), draw.one_of(INDEX_DTYPES)
    if format is CSR:
        *batch, height, width = sparse_shape
        rows, columns = np.divmod(cells, width or 1)
        matrices = math.prod(batch)
        indptr = np.zeros((matrices, height + 1), index_dtype)
        indptr[:, 1:] = (
            np.bincount(rows, minlength=matrices * height).reshape(matrices, height).cumsum(1)
        )
        indices = {"indptr": indptr.reshape(-1), "indices": columns.astype(index_dtype)}
    elif format is COO:
        indices = {"indices": np.array(np.unravel_index(cells, sparse_shape), index_dtype).T}
    else:
        indices = {"indices": cells.astype(index_dtype)}
    return Parts(indices, draw.numbers((len(cells), *shape[sparse_ndim:]), dtype), cells)


def random_sparse(
    draw: Draw, format: type, shape: Shape, sparse_ndim: int, dtype: DTypeLike
) -> Mirror:
    indices, values, cells = random_parts(draw, format, shape, sparse_ndim, dtype)
    draw.note(format.__name__, shape, "sparse axes:", sparse_ndim, "cells:", cells)
    given = draw.given(values)
    tensor = format(*map(draw.given, indices.values()), given, shape)
    dense = _scattered(cells, values, shape, sparse_ndim)
    mirror = Mirror(tensor, dense, _stored(cells, shape, sparse_ndim), cells, sparse_ndim)
    return holding_given(draw, mirror, given)


def holding_given(draw: Draw, mirror: Mirror, values: Operand) -> Mirror:
    """Watch the values of a tensor, which shares `values` only if that is a Tensor."""
    is_shared = isinstance(values, ms.Tensor)
    if is_shared:
        draw.forget(values)
    draw.watch(mirror.tensor.values)
    return mirror._replace(is_writable=not is_shared or on_host(values).flags.writeable)


def any_sparse(draw: Draw, shape: Shape, dtype: DTypeLike, *, is_factor: bool = False) -> Mirror:
    """A tensor in any format that suits `shape`. A factor of a product has numbers for entries."""
    format, ndim = draw.one_of((CSR, CSR, COO, COO, ROW)[2 * (len(shape) < 2) :]), len(shape)
    if format is ROW:
        ndim = 1
    elif not is_factor and ndim > (2 if format is CSR else 1) and draw.chance(0.25):
        ndim -= 1
    return random_sparse(draw, format, shape, ndim, dtype)


def whole_blocks(mask: np.ndarray, sparse_ndim: int) -> np.ndarray:
    """An entry stores all of its dense axes, or none."""
    is_entry = mask.any(tuple(range(sparse_ndim, mask.ndim)), keepdims=True)
    return is_entry | np.zeros(mask.shape, bool)


def check_dense(result: object, expected: np.ndarray, *, is_rounded: bool = False) -> None:
    require(type(result) is ms.Tensor, "a dense result was expected")
    check_equal(result.asnumpy(), np.asarray(expected), is_rounded)


def check_close(
    result: object, expected: np.ndarray, dtype: DTypeLike, tolerance: float = 1e-4
) -> None:
    """For results whose errors are in proportion to their largest element."""
    found, largest = result.detach().asnumpy(), np.abs(expected).max(initial=1)
    require((found.shape, found.dtype) == (expected.shape, dtype), f"got {found!r}")
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * largest)


def check_sparse(
    draw: Draw,
    result: object,
    expected: np.ndarray,
    stored: np.ndarray,
    format: type | None,
    *,
    is_canonical: bool = True,
    is_rounded: bool = False,
) -> Mirror:
    """Read a result's own arrays. It must equal `expected`, and store exactly `stored`."""
    require(type(result) is (format or type(result)), "the result has the wrong format")
    shape, sparse_ndim, values = result.shape, result.sparse_dim(), result.values
    cells = _cells(result, shape[:sparse_ndim])
    if is_canonical:
        listed = cells.tolist()
        require(listed == sorted(set(listed)), "the entries are not sorted and distinct")
    dense = _scattered(cells, values.asnumpy(), shape, sparse_ndim)
    check_equal(dense, expected, is_rounded)
    found = _stored(cells, shape, sparse_ndim)
    if found.tobytes() != stored.tobytes():
        raise AssertionError(f"the result stores\n{found}\ninstead of\n{stored}")
    draw.watch(values)
    return Mirror(result, dense, found, cells, sparse_ndim)


def check_equal(found: np.ndarray, expected: np.ndarray, is_rounded: bool = False) -> None:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(
            f"got {found.dtype} {found.shape} instead of {expected.dtype} {expected.shape}"
        )
    if found.tobytes() != expected.tobytes() and np.count_nonzero(found != expected):
        if is_rounded:
            tolerance = 8 * np.finfo(found.dtype).eps
            np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(found, expected)  # for which NaN equals NaN


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def _cells(tensor: ms.SparseTensor, sparse_shape: Shape) -> np.ndarray:
    """NumPy raises here if an index is out of bounds, or if row pointers fall or miscount."""
    indices = tensor.indices.asnumpy()
    if type(tensor) is not CSR:
        return np.ravel_multi_index(
            tuple(indices.T) if indices.ndim > 1 else (indices,), sparse_shape
        )
    indptr = tensor.indptr.asnumpy().reshape(math.prod(sparse_shape[:-2]), sparse_shape[-2] + 1)
    require(not np.count_nonzero(indptr[:, 0]), "row pointers do not start at 0")
    lengths = (indptr[:, 1:] - indptr[:, :-1]).ravel()
    rows = np.arange(len(lengths)).repeat(lengths)
    require(len(rows) == len(indices), "row pointers do not cover the indices")
    return np.ravel_multi_index((rows, indices), (len(lengths), sparse_shape[-1]))


def _scattered(cells: np.ndarray, values: np.ndarray, shape: Shape, sparse_ndim: int) -> np.ndarray:
    dense = np.zeros((math.prod(shape[:sparse_ndim]), *shape[sparse_ndim:]), values.dtype)
    np.add.at(dense, cells, values)
    return dense.reshape(shape)


def _stored(cells: np.ndarray, shape: Shape, sparse_ndim: int) -> np.ndarray:
    stored = np.zeros((math.prod(shape[:sparse_ndim]), *shape[sparse_ndim:]), bool)
    stored[cells] = True
    return stored.reshape(shape)
