"""Calls of SciPy that reach the switch's twins. SciPy's own routines give the right results."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from unittest import mock

import numpy as np
import scipy.sparse as sp

from msparse.interop.scipy import _hooks, accelerate
from stress.vector_calls import Call, integers


def _backwards(matrix: sp.csr_array) -> sp.csr_array:
    """The matrix upside down, with each row's columns in falling order."""
    parts = matrix.data[::-1], matrix.indices[::-1], matrix.indptr[-1] - matrix.indptr[::-1]
    return sp.csr_array(tuple(part.copy() for part in parts), matrix.shape)


def _summed_twice(matrix: sp.csr_array) -> tuple[sp.csr_array, sp.coo_array]:
    coo = matrix.tocoo()
    twice = sp.coo_array((np.tile(coo.data, 2), np.tile(coo.coords, 2)), matrix.shape)
    compressed = twice.tocsr()
    twice.sum_duplicates()
    return compressed, twice


def _thinned(matrix: sp.csr_array) -> sp.csr_array:
    thinned = matrix.copy()
    thinned.data[::3] = 0
    thinned.eliminate_zeros()
    return thinned


def _dense_products(matrix: sp.sparray) -> list[np.ndarray]:
    shapes = (), (2 + matrix.nnz % 17,)
    return [matrix @ (integers(matrix.dtype, matrix.shape[1], *shape) / 3) for shape in shapes]


def _in_unit_blocks(matrix: sp.csr_array) -> tuple[object, ...]:
    blocks = matrix.tobsr((1, 1))
    return blocks @ blocks.T, blocks @ integers(matrix.dtype, matrix.shape[1])


SCIPY_CALLS: dict[str, Callable[[sp.csr_array], object]] = {
    "dense products": lambda a: (_dense_products(a), _dense_products(a.T)),
    "sparse product": lambda a: a @ a.T,
    "unit blocks": _in_unit_blocks,
    "arithmetic": lambda a: (a + _thinned(a), a - _backwards(a), a.multiply(a)),
    "tocsc": lambda a: a.tocsc(),
    "toarray": lambda a: a[:3].toarray(),
    "sorting": lambda a: _backwards(a).sorted_indices(),
    "duplicates": _summed_twice,
    "indexing": lambda a: (a[np.arange(a.shape[0])[::-2]], a[:, np.arange(a.shape[1])[::-2]]),
    "slicing": lambda a: a[1:, 1:],
    "totals": lambda a: (a.sum(1), a.count_nonzero(0)),
}


@contextlib.contextmanager
def switched() -> Iterator[None]:
    """Let the twins take calls of any size."""
    with mock.patch.object(_hooks, "takes_every_call", True), accelerate():
        yield


def arrays_of(result: object) -> list[np.ndarray]:
    """The arrays in a sparse matrix, a tensor or a sequence of them."""
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays_of(part)]
    if sp.issparse(result):
        indices = result.coords if result.format == "coo" else (result.indptr, result.indices)
        return [*indices, result.data]
    if hasattr(result, "to_tuple"):
        return arrays_of(result.to_tuple()[:-1])
    return [np.asarray(result.detach() if hasattr(result, "detach") else result)]


def scipy_calls(matrix: sp.csr_array, names: Iterable[str] = SCIPY_CALLS) -> Iterator[Call]:
    for name in names:
        call = SCIPY_CALLS[name]
        with switched():
            found = arrays_of(call(matrix))
        for pair in zip(found, arrays_of(call(matrix)), strict=True):
            yield Call(f"SciPy's {name}", *pair, tolerance=0)
