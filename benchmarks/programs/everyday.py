"""A dozen everyday operations on 200,000 entries."""

import numpy as np

import msparse as ms

ROWS, ENTRIES = 20_000, 200_000
random = np.random.default_rng(0)


def scattered() -> ms.CSRTensor:
    coordinates = random.integers(ROWS, size=(ENTRIES, 2))
    return ms.COOTensor(coordinates, random.random(ENTRIES, np.float32), (ROWS, ROWS)).to_csr()


A, B = scattered(), scattered()
results = [
    A + B,
    A.T,
    2 * A,
    A * random.random((ROWS, 1), np.float32),
    A.sum(0),
    A.var(1),
    A.max(1),
    A[random.integers(ROWS, size=1000)],
    ms.sparse.vstack([A, B]),
    A @ random.random(ROWS, np.float32),
    A @ random.random((ROWS, 64), np.float32),
    A @ B,
]
