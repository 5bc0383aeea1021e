"""Linear systems whose solutions are well determined."""

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks.matrices import laplacian


def numbers(random, shape, dtype):
    drawn = random.uniform(-1, 1, (2, *np.atleast_1d(shape)))
    return (drawn[0] + 1j * drawn[1] if np.dtype(dtype).kind == "c" else drawn[0]).astype(dtype)


def dominant(random, size, dtype="float64", density=0.3, hermitian=False):
    """A dense array whose diagonal outweighs the rest of each row and column."""
    array = numbers(random, (size, size), dtype) * (random.random((size, size)) < density)
    array = array + array.conj().T if hermitian else array
    np.fill_diagonal(array, 0)
    diagonal = 1 + np.maximum(abs(array).sum(0), abs(array).sum(1))
    is_turned = array.dtype.kind == "c" and not hermitian
    return (array + np.diag(diagonal * (0.8 + 0.6j if is_turned else 1))).astype(dtype)


def grid(side, drift=0.0):
    return laplacian(side, 2, drift)


def on(device, matrix):
    return ms.from_scipy(sp.csr_array(matrix), copy=True).to(device)
