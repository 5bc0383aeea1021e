"""What is timed. A new operation is one entry here and one method in each library that has it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from benchmarks import matrices
from benchmarks.checks import (
    Expected,
    expect_dense_product,
    expect_product_and_gradients,
    expect_sparse_product,
)

MAX_SCALAR_PRODUCTS = 200_000_000
MIN_GPU_ENTRIES = 20_000_000  # in float32, three times the L2 cache of an H100

# The operand beside the matrix: another matrix, or the shape of a dense one yet to be made.
Operand = sp.csr_array | tuple[int, ...]


@dataclass(frozen=True)
class Operation:
    title: str
    method: str  # of the classes in benchmarks.libraries
    target: float | None  # speed over the fastest peer
    operand: Callable[[sp.csr_array, int | None], Operand]
    expect: Callable[[sp.csr_array, Operand], Expected] = expect_dense_product
    applies_to: Callable[[sp.csr_array], bool] = lambda matrix: True
    takes_columns: bool = False
    only_peer: str | None = None
    own_suite: matrices.Suite | None = None


def vector(matrix: sp.csr_array, columns: int | None) -> Operand:
    return (matrix.shape[1],)


def sparse_partner(matrix: sp.csr_array, columns: int | None = None) -> sp.csr_array:
    """The matrix itself if it is square, otherwise its transpose."""
    return matrix if matrix.shape[0] == matrix.shape[1] else matrix.T.tocsr()


def sparse_product_is_affordable(matrix: sp.csr_array) -> bool:
    row_lengths = np.diff(sparse_partner(matrix).indptr)
    return row_lengths[matrix.indices].sum(dtype=np.int64) < MAX_SCALAR_PRODUCTS


def exceeds_gpu_cache(matrix: sp.csr_array) -> bool:
    return matrix.nnz >= MIN_GPU_ENTRIES


OPERATIONS = {
    "mm": Operation(
        "mm", "mm", 1.7, lambda matrix, columns: (matrix.shape[1], columns), takes_columns=True
    ),
    "mv": Operation("mv", "mv", 1.1, vector),
    "mv-optimized": Operation("mv after optimize()", "mv_optimized", 1.1, vector),
    "spgemm": Operation(
        "sparse @ sparse, sorted",
        "spgemm",
        1.8,
        sparse_partner,
        expect=expect_sparse_product,
        applies_to=sparse_product_is_affordable,
    ),
    "mm-backward": Operation(
        "mm forward and backward, 64 columns, against PyTorch",
        "mm_backward",
        2.0,
        lambda matrix, columns: (matrix.shape[1], 64),
        expect=expect_product_and_gradients,
        only_peer="torch",
    ),
    "mv-tiny": Operation(
        "mv on 30x30, against SciPy", "mv", 1.0, vector, only_peer="scipy", own_suite=matrices.TINY
    ),
    "mv-transposed": Operation(
        "transposed mv",
        "mv_transposed",
        None,
        lambda matrix, columns: (matrix.shape[0],),
        expect=lambda matrix, shape: expect_dense_product(matrix.T.tocsr(), shape),
    ),
}
CUDA_OPERATIONS = {
    "mm": replace(OPERATIONS["mm"], target=1.2, applies_to=exceeds_gpu_cache),
    "mv": replace(OPERATIONS["mv"], target=1.0, applies_to=exceeds_gpu_cache),
    "spgemm": replace(OPERATIONS["spgemm"], target=1.0),
}
OPERATIONS_ON = {"cpu": OPERATIONS, "cuda": CUDA_OPERATIONS}
