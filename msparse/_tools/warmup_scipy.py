"""SciPy's calls that, between them, compile the kernels of the switch for a dtype."""

from typing import Any

import numpy as np

from msparse import interop
from msparse._base.imports import scipy

_SIZE = 2000  # with half of it stored, every routine is worth taking


def _matrix(dtype: str) -> Any:
    return scipy.sparse.csr_matrix(np.tri(_SIZE, dtype=dtype))


def routines(dtype: str) -> None:
    A, x, rows = _matrix(dtype), np.ones(_SIZE, dtype), np.arange(_SIZE)[::-1]
    with interop.scipy.accelerate():
        unsorted = A[rows][:, rows]
        _ = A @ x, x @ A, A[:9] @ A, A[:, 1:].toarray(), A.sum(axis=1), A.getnnz(axis=0)
        for B in A, unsorted:
            _ = A + B, A - B, A.multiply(B)
        _ = A.count_nonzero(axis=0), A.count_nonzero(axis=1), A.tocsc(), A.eliminate_zeros()
        listed = unsorted.tocoo()
        _ = listed.tocsr(), listed.sum_duplicates()


def products(dtype: str, width: int) -> None:
    A, dense = _matrix(dtype), np.ones((_SIZE, width), dtype)
    with interop.scipy.accelerate():
        _ = A @ dense, A.T @ dense
