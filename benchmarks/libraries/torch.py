"""PyTorch's CSR tensors."""

import os
import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp

# Large outputs get huge pages, as NumPy's do. PyTorch reads this once.
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"

import torch

from benchmarks.libraries import Calls, Library
from benchmarks.matrices import aligned_empty, dense_operand
from benchmarks.suite.gemm_problems import Problem, Stacks


def mm_calls(matrix: torch.Tensor, dense: torch.Tensor, out: torch.Tensor) -> Calls:
    return {
        # torch.mm would zero the output first.
        "addmm": lambda: torch.addmm(out, matrix, dense, beta=0, out=out),
        # With a reduction named, PyTorch runs a kernel of its own in place of MKL's.
        "sparse.mm sum": lambda: torch.sparse.mm(matrix, dense, "sum"),
    }


class Adapter(Library):
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")

    def sparse(self, matrix: sp.csr_array) -> torch.Tensor:
        arrays = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
        return torch.sparse_csr_tensor(*arrays, matrix.shape, check_invariants=False)

    def dense(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array)

    def export(self, result: torch.Tensor) -> np.ndarray | sp.csr_array:
        if result.layout == torch.strided:
            return result.numpy()
        arrays = result.values(), result.col_indices(), result.crow_indices()
        return sp.csr_array(tuple(array.numpy() for array in arrays), shape=tuple(result.shape))

    def result_of(self, matrix: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        shape = (matrix.shape[0], *dense.shape[1:])
        return torch.from_numpy(self.kept_result(shape, dense.numpy().dtype))

    def mv(self, matrix: torch.Tensor, vector: torch.Tensor) -> Calls:
        out = self.result_of(matrix, vector)
        return {
            "mv": lambda: torch.mv(matrix, vector),
            "addmv": lambda: torch.addmv(out, matrix, vector, beta=0, out=out),
        }

    def mv_transposed(self, matrix: torch.Tensor, vector: torch.Tensor) -> Calls:
        return self.mv(matrix.t(), vector)

    def mm_transposed(self, matrix: torch.Tensor, dense: torch.Tensor) -> Calls:
        return {"addmm": self.mm(matrix.t(), dense)["addmm"]}  # the other call takes only CSR

    def mm(self, matrix: torch.Tensor, dense: torch.Tensor) -> Calls:
        return mm_calls(matrix, dense, self.result_of(matrix, dense))

    def mm_backward(self, matrix: torch.Tensor, dense: torch.Tensor) -> Calls:
        seed = self.dense(dense_operand((matrix.shape[0], dense.shape[1]), dense.numpy().dtype))
        # With int32 indices, the backward of a named reduction is wrong on large shapes.
        wide = matrix.crow_indices().long(), matrix.col_indices().long(), matrix.values()
        widened = torch.sparse_csr_tensor(*wide, matrix.shape, check_invariants=False)

        def autograd(sparse: torch.Tensor, *reduction: str) -> list[torch.Tensor]:
            leaves = sparse.detach().requires_grad_(), dense.detach().requires_grad_()
            with torch.enable_grad():
                product = torch.sparse.mm(*leaves, *reduction)
            sparse_gradient, dense_gradient = torch.autograd.grad(product, leaves, seed)
            return [product.detach(), sparse_gradient.values(), dense_gradient]

        # What an expert writes in place of autograd's backward, with the transpose planned once.
        positions = self.export(matrix)
        positions.data = np.arange(positions.nnz, dtype=np.int32)
        transposed = self.sparse(positions.T.tocsr())
        pattern, order = (transposed.crow_indices(), transposed.col_indices()), transposed.values()
        forward = self.mm(matrix, dense)
        gradient = self.dense(aligned_empty(tuple(dense.shape), dense.numpy().dtype))

        def by_hand(way: str) -> list[torch.Tensor]:
            values = matrix.values().index_select(0, order)
            flipped = torch.sparse_csr_tensor(
                *pattern, values, transposed.shape, check_invariants=False
            )
            sampled = torch.sparse.sampled_addmm(matrix, seed, dense.T, beta=0)
            return [forward[way](), sampled.values(), mm_calls(flipped, seed, gradient)[way]()]

        calls: Calls = {"autograd": partial(autograd, matrix)}
        calls["autograd, sum"] = partial(autograd, widened, "sum")
        return calls | {f"by hand, {way}": partial(by_hand, way) for way in forward}

    def spgemm(self, left: torch.Tensor, right: torch.Tensor) -> Calls:
        return {"@": lambda: left @ right}

    def sampled_product(self, mask: torch.Tensor, right: torch.Tensor) -> Calls:
        left = self.dense(dense_operand((mask.shape[0], right.shape[1]), right.numpy().dtype))
        return {"sampled_addmm": lambda: torch.sparse.sampled_addmm(mask, left, right.T, beta=0)}

    def mm_max(self, matrix: torch.Tensor, dense: torch.Tensor) -> Calls:
        return {"sparse.mm amax": lambda: torch.sparse.mm(matrix, dense, "amax")}

    def gemm(self, problem: Problem, operands: list[Stacks]) -> Calls:
        views = list(map(problem.row_major, problem.groups, operands))

        def loop() -> None:
            for group, (left, right, out) in zip(problem.groups, views, strict=True):
                out.baddbmm_(left, right, beta=group.beta, alpha=group.alpha)

        return {"baddbmm for each group": loop}
