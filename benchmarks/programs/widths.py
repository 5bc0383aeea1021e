"""mm with backward at every width from 1 to 50, as with changing batch sizes."""

import numpy as np

import msparse as ms

ROWS, ENTRIES = 20_000, 200_000
random = np.random.default_rng(0)
coordinates = random.integers(ROWS, size=(ENTRIES, 2))
A = ms.COOTensor(coordinates, random.random(ENTRIES, np.float32), (ROWS, ROWS)).to_csr()
A.requires_grad_()
for width in range(1, 51):
    (A @ ms.ones(ROWS, width).requires_grad_()).sum().backward()
