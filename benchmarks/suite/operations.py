"""What is timed. A new operation is one entry here and one method in each library that has it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from benchmarks import matrices
from benchmarks.libraries import SUBJECT
from benchmarks.suite import checks

WIDTHS_ON = {"cpu": [2, 3, 7, 16, 41, 48, 64, 100, 128, 200, 256], "cuda": [16, 64, 256]}
BANDWIDTH_TARGET = 0.85  # the share of memory bandwidth for mv on banded matrices beyond the cache
WIDE = 200  # columns
MAX_SCALAR_PRODUCTS = 200_000_000
MIN_LARGE_ENTRIES = 5_000_000
MIN_GPU_ENTRIES = 20_000_000  # in float32, three times the L2 cache of an H100

# The operand beside the matrix: another matrix, row numbers, or the shape of a dense one to make.
Operand = sp.csr_array | sp.coo_array | np.ndarray | tuple[int, ...]


@dataclass(frozen=True)
class Target:
    """The speeds to reach over the fastest peer."""

    mean: float | None = None
    worst: float | None = None
    mean_on_intel: float | None = None  # if it differs from that on AMD's and other processors

    def mean_on(self, processor: str) -> float | None:
        return self.mean_on_intel if self.mean_on_intel and "Intel" in processor else self.mean


@dataclass(frozen=True)
class Operation:
    title: str
    method: str  # of the classes in benchmarks.libraries
    target: Target
    operand: Callable[[sp.csr_array], Operand]  # the run's widths replace it if it takes them
    expect: Callable[[sp.csr_array, Operand], checks.Expected] = checks.expect_dense_product
    applies_to: Callable[[sp.csr_array], bool] = lambda matrix: True
    takes_width: Callable[[int], bool] | None = None  # which of the run's dense widths it takes
    width_targets: dict[tuple[int, int], Target] = field(default_factory=dict)  # least, most
    rivals: tuple[str, ...] = ()  # the peers' methods, where they are not just `method`
    only_peer: str | None = None
    own_suite: matrices.Suite | None = None
    is_one_off: bool = False  # msparse would remember the result's pattern, so it gets new tensors
    is_brief: bool = False  # it gets fewer rounds

    def operand_for(self, matrix: sp.csr_array, columns: int | None) -> Operand:
        return (matrix.shape[1], columns) if self.takes_width else self.operand(matrix)

    def methods_of(self, library: str) -> tuple[str, ...]:
        if library != SUBJECT and self.only_peer not in (None, library):
            return ()
        return self.rivals if self.rivals and library != SUBJECT else (self.method,)

    @property
    def family(self) -> str:
        """A family has the same operands and result, so one timing of a peer serves all of it."""
        return self.rivals[0] if self.rivals else self.method


def vector(matrix: sp.csr_array) -> Operand:
    return (matrix.shape[1],)


def wide(matrix: sp.csr_array) -> Operand:
    return (matrix.shape[1], 64)


def is_round(width: int) -> bool:
    return width % 16 == 0 and width < WIDE


def itself(matrix: sp.csr_array) -> Operand:
    return matrix


def sparse_partner(matrix: sp.csr_array) -> sp.csr_array:
    """The matrix itself if it is square, otherwise its transpose."""
    return matrix if matrix.shape[0] == matrix.shape[1] else matrix.T.tocsr()


def sparse_product_is_affordable(matrix: sp.csr_array) -> bool:
    row_lengths = np.diff(sparse_partner(matrix).indptr)
    return row_lengths[matrix.indices].sum(dtype=np.int64) < MAX_SCALAR_PRODUCTS


def exceeds_gpu_cache(matrix: sp.csr_array) -> bool:
    return matrix.nnz >= MIN_GPU_ENTRIES


def is_mid_size(matrix: sp.csr_array) -> bool:
    return matrix.nnz < MIN_LARGE_ENTRIES


# These take the large matrices in one dtype only, which keeps a whole run short.
brief = partial(
    Operation,
    applies_to=lambda matrix: is_mid_size(matrix) or matrix.dtype == np.float32,
    only_peer="scipy",
    is_brief=True,
)

transposed_mv = partial(
    Operation,
    operand=lambda matrix: (matrix.shape[0],),
    expect=checks.expect_transposed_product,
    rivals=("mv_transposed",),
)
transposed_mm = partial(
    Operation,
    operand=lambda matrix: (matrix.shape[0], 64),
    expect=checks.expect_transposed_product,
    rivals=("mm_transposed",),
)
sparse_product = partial(
    Operation,
    operand=sparse_partner,
    expect=checks.expect_sparse_product,
    applies_to=sparse_product_is_affordable,
    rivals=("spgemm",),
)

OPERATIONS = {
    "mm": Operation(
        "mm, 16 to 128 columns",
        "mm",
        Target(worst=1.0),
        wide,
        takes_width=is_round,
        width_targets={
            (16, 48): Target(2.5, worst=1.0, mean_on_intel=1.4),
            (128, 128): Target(2.0, worst=1.0, mean_on_intel=1.4),
        },
    ),
    "mm-wide": Operation(
        "mm, 200 columns and more",
        "mm",
        Target(1.7, worst=1.0, mean_on_intel=1.4),
        wide,
        takes_width=lambda width: width >= WIDE,
    ),
    "mm-odd": Operation(
        "mm, odd widths",
        "mm",
        Target(2.0, worst=1.0),
        wide,
        takes_width=lambda width: width < WIDE and not is_round(width),
    ),
    "mm-optimized": Operation(
        "mm after optimize()",
        "mm_optimized",
        Target(worst=1.0),
        wide,
        takes_width=lambda width: width % 16 == 0,
        rivals=("mm", "mm_optimized"),
    ),
    "mv": Operation("mv", "mv", Target(1.5, worst=0.95, mean_on_intel=1.7), vector),
    "mv-optimized": Operation(
        "mv after optimize()",
        "mv_optimized",
        Target(1.8, worst=1.0),
        vector,
        rivals=("mv", "mv_optimized"),
    ),
    "mv-transposed": transposed_mv(
        "A.T @ x, all with a stored transpose",
        "mv_stored_transpose",
        Target(),
        rivals=("mv_transposed", "mv_stored_transpose"),
    ),
    "mv-transposed-inline": transposed_mv(
        "A.T @ x, with .T timed", "transpose_and_multiply", Target()
    ),
    "vector-matrix": transposed_mv("x @ A", "vector_matrix", Target()),
    "mm-transposed": transposed_mm(
        "A.T @ B, 64 columns, all with a stored transpose",
        "mm_stored_transpose",
        Target(),
        rivals=("mm_transposed", "mm_stored_transpose"),
    ),
    "mm-transposed-inline": transposed_mm(
        "A.T @ B, 64 columns, with .T timed", "transpose_and_multiply", Target()
    ),
    "spgemm": sparse_product(
        "sparse @ sparse, sorted against unsorted",
        "spgemm",
        Target(2.0, worst=0.9, mean_on_intel=1.6),
        is_one_off=True,
    ),
    "spgemm-repeated": sparse_product(
        "sparse @ sparse with new values, all keeping the last result",
        "spgemm_again",
        Target(),
        rivals=("spgemm", "spgemm_again"),
    ),
    "construct": Operation(
        "construction and one mv, against SciPy with its full check",
        "construct_and_mv",
        Target(1 / 3),
        vector,
        only_peer="scipy",
    ),
    "mm-backward": Operation(
        "mm forward and backward, 64 columns, against PyTorch",
        "mm_backward",
        Target(2.0),
        wide,
        expect=checks.expect_product_and_gradients,
        only_peer="torch",
    ),
    "mv-tiny": Operation(
        "mv on 30x30, against SciPy",
        "mv",
        Target(1.0),
        vector,
        only_peer="scipy",
        own_suite=matrices.TINY,
    ),
    "sampled": brief(
        "sampled product, 64 columns, against PyTorch",
        "sampled_product",
        Target(2.0),
        wide,
        checks.expect_sampled_product,
        only_peer="torch",
    ),
    "mm-max": brief(
        "mm with max, 64 columns, against PyTorch",
        "mm_max",
        Target(1.5),
        wide,
        checks.expect_largest_products,
        only_peer="torch",
    ),
    "add": brief(
        "sparse + sparse, against SciPy",
        "add",
        Target(1.3),
        matrices.shifted,
        lambda left, right: checks.expect_matrix(left + right),
        is_one_off=True,
    ),
    "coo-to-csr": brief(
        "COO to CSR, against SciPy",
        "assemble",
        Target(1.3),
        matrices.shuffled,
        lambda matrix, _: checks.expect_matrix(matrix),
        is_one_off=True,
    ),
    "transpose": brief(
        "transpose, against SciPy",
        "transpose",
        Target(1.3),
        itself,
        lambda matrix, _: checks.expect_matrix(matrix.T.tocsr()),
        is_one_off=True,
    ),
    "row-gather": brief(
        "row gather, against SciPy",
        "gather_rows",
        Target(1.3),
        matrices.random_rows,
        lambda matrix, rows: checks.expect_matrix(matrix[rows]),
    ),
    "row-sums": brief(
        "row sums, against SciPy",
        "row_sums",
        Target(1.3),
        itself,
        lambda matrix, _: checks.expect_row_sums(matrix),
    ),
    "column-sums": brief(
        "column sums, against SciPy",
        "column_sums",
        Target(1.3),
        itself,
        lambda matrix, _: checks.expect_row_sums(matrix.T.tocsr()),
    ),
    "coo-to-csr-repeated": brief(
        "COO to CSR with new values, against SciPy",
        "assemble_again",
        Target(),
        matrices.shuffled,
        lambda matrix, _: checks.expect_matrix(matrix),
        applies_to=is_mid_size,
        rivals=("assemble",),
    ),
}
# After `optimize()`, mm is also judged against plain mm on the matrices that suit it.
OPTIMIZED_MM_TARGET = Target(1.4, worst=1.0)

CUDA_OPERATIONS = {
    "mm": replace(
        OPERATIONS["mm"],
        title="mm",
        target=Target(1.2),
        applies_to=exceeds_gpu_cache,
        takes_width=lambda width: True,
        width_targets={},
    ),
    "mv": replace(OPERATIONS["mv"], target=Target(1.0), applies_to=exceeds_gpu_cache),
    "spgemm": replace(OPERATIONS["spgemm"], title="sparse @ sparse, sorted", target=Target(1.0)),
}
OPERATIONS_ON = {"cpu": OPERATIONS, "cuda": CUDA_OPERATIONS}
