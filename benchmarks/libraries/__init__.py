"""The timed libraries.

A new peer is a module with an `Adapter` class. `products` times those that `PEERS_ON` lists, and
the cases of `gemm` and `structure` name their own.
"""

from collections.abc import Callable
from importlib import metadata

import numpy as np
import scipy.sparse as sp

from benchmarks.matrices import aligned_empty

SUBJECT = "msparse"
AOCL_VARIABLE = "AOCL_SPARSE_LIBRARY"  # which tells AOCL-Sparse's worker the library's path

# The distributions that a peer needs, unless that is just the one of its own name.
DISTRIBUTIONS = {
    "mkl": ["mkl", "sparse_dot_mkl"],
    "aocl": [],  # it is a shared library, whose path the user gives
    "graphblas": ["python-graphblas", "suitesparse-graphblas"],
    "cupy": [],  # its distribution has several names, and msparse needs it on a GPU anyway
}
PEERS_ON = {"cpu": ["mkl", "aocl", "graphblas", "torch", "scipy"], "cuda": ["cupy", "torch"]}

# A library's ways to do one operation. Each is timed, and the fastest counts. The names must differ
# throughout a family of operations.
Calls = dict[str, Callable[[], object]]


class Library:
    """Converts operands and results, outside the timing.

    An adapter adds a method for each operation that it has, from native operands to `Calls`.
    """

    kept: np.ndarray | None = None

    def __init__(self, threads: int) -> None:
        pass

    def kept_result(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An aligned result that a peer writes again. The calls of a family share it."""
        if self.kept is None or (self.kept.shape, self.kept.dtype) != (shape, dtype):
            self.kept = aligned_empty(shape, dtype)
            self.clear_kept_result()  # which also maps its pages
        return self.kept

    def clear_kept_result(self) -> None:
        if self.kept is not None:
            self.kept.fill(0)

    def sparse(self, matrix: sp.csr_array) -> object:
        return matrix

    def dense(self, array: np.ndarray) -> object:
        return array

    def stack(self, array: np.ndarray) -> object:
        """An operand of grouped GEMM. On the CPU it must keep the array's aligned memory."""
        return self.dense(array)

    def export(self, result: object) -> np.ndarray | sp.csr_array:
        return result

    def transposed(self, matrix: object) -> object:
        return self.sparse(self.export(matrix).T.tocsr())

    def mv_stored_transpose(self, matrix: object, vector: object) -> Calls:
        return self._stored("mv", matrix, vector)

    def mm_stored_transpose(self, matrix: object, dense: object) -> Calls:
        return self._stored("mm", matrix, dense)

    def _stored(self, method: str, matrix: object, dense: object) -> Calls:
        if not hasattr(self, method):
            return {}
        calls = getattr(self, method)(self.transposed(matrix), dense)
        return {f"stored, {name}": call for name, call in calls.items()}

    def empty_cache(self) -> None:
        """Gives the unused GPU memory in the library's own pool back to the driver."""


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def distributions(peer: str) -> list[str]:
    return DISTRIBUTIONS.get(peer, [peer])


def is_installed(peer: str) -> bool:
    return all(map(installed_version, distributions(peer)))
