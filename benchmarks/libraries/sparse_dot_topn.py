"""sparse_dot_topn, the peer of `topk_matmul`."""

from functools import partial

import scipy.sparse as sp
from sparse_dot_topn import sp_matmul_topn

from benchmarks.libraries import Library


class Adapter(Library):
    def __init__(self, threads: int) -> None:
        self.topn = partial(sp_matmul_topn, n_threads=threads)

    def sparse(self, matrix: sp.csr_array) -> sp.csr_matrix:
        return sp.csr_matrix(matrix)
