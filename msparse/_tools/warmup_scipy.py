"""SciPy's calls that, between them, compile the kernels of the switch for a dtype."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from msparse._base.imports import scipy

_SIZE = 1100  # so that a dense copy is large enough to have its pages claimed


def _matrix(dtype: str, size: int) -> Any:
    return scipy.sparse.csr_matrix(np.tri(size, dtype=dtype))


@contextlib.contextmanager
def _taking_every_call() -> Iterator[None]:
    bridge: Any = importlib.import_module("msparse.interop.scipy")  # which imports SciPy
    usual, bridge._hooks.takes_every_call = bridge._hooks.takes_every_call, True
    try:
        with bridge.accelerate():
            yield
    finally:
        bridge._hooks.takes_every_call = usual


def routines(dtype: str) -> None:
    A, x, rows = _matrix(dtype, _SIZE), np.ones(_SIZE, dtype), np.arange(_SIZE)[::-1]
    with _taking_every_call():
        unsorted = A[rows][:, rows]
        _ = A @ x, x @ A, A[-9:] @ A, A[:, 1:].toarray(), A.sum(axis=1), A.getnnz(axis=0)
        for B in A, unsorted:
            _ = A + B, A - B, A.multiply(B)
        _ = A.count_nonzero(axis=0), A.count_nonzero(axis=1), A.tocsc(), A.eliminate_zeros()
        listed = unsorted.tocoo()
        _ = listed.tocsr(), listed.sum_duplicates()


def products(dtype: str, width: int) -> None:
    A, dense = _matrix(dtype, 9), np.ones((9, width), dtype)
    with _taking_every_call():
        _ = A @ dense, A.T @ dense
