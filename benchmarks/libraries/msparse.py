"""msparse, through its public calls only."""

from functools import partial

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks.libraries import Calls, Library
from benchmarks.matrices import dense_operand
from benchmarks.suite.gemm_problems import Problem, Stacks


class Adapter(Library):
    def __init__(self, threads: int) -> None:
        ms.set_num_threads(threads)

    def sparse(self, matrix: sp.csr_array) -> ms.CSRTensor:
        return ms.from_scipy(matrix)

    def dense(self, array: np.ndarray) -> ms.Tensor:
        return ms.Tensor(array)

    def stack(self, array: np.ndarray) -> ms.Tensor:
        return ms.from_numpy(array)

    def export(self, result: ms.Tensor | ms.CSRTensor) -> np.ndarray | sp.csr_array:
        return result.asnumpy() if isinstance(result, ms.Tensor) else result.to_scipy()

    def transposed(self, matrix: ms.CSRTensor) -> ms.CSRTensor:
        return matrix.T

    def mv(self, matrix: ms.CSRTensor, vector: ms.Tensor) -> Calls:
        return {"@": lambda: matrix @ vector}

    def mv_optimized(self, matrix: ms.CSRTensor, vector: ms.Tensor) -> Calls:
        optimized = matrix.optimize()
        return {"optimized, @": lambda: optimized @ vector}

    def construct_and_mv(self, matrix: ms.CSRTensor, vector: ms.Tensor) -> Calls:
        source = matrix.to_scipy()
        arrays = source.indptr, source.indices, ms.from_numpy(source.data)  # shared, as in SciPy
        return {"CSRTensor, mv": lambda: ms.CSRTensor(*arrays, source.shape).mv(vector)}

    def transpose_and_multiply(self, matrix: ms.CSRTensor, dense: ms.Tensor) -> Calls:
        return {"T, @": lambda: matrix.T @ dense}

    def vector_matrix(self, matrix: ms.CSRTensor, vector: ms.Tensor) -> Calls:
        return {"x @ A": lambda: vector @ matrix}

    def mm(self, matrix: ms.CSRTensor, dense: ms.Tensor) -> Calls:
        return {"@": lambda: matrix @ dense}

    def mm_optimized(self, matrix: ms.CSRTensor, dense: ms.Tensor) -> Calls:
        optimized = matrix.optimize()
        return {"optimized, @": lambda: optimized @ dense}

    def mm_backward(self, matrix: ms.CSRTensor, dense: ms.Tensor) -> Calls:
        seed = self.dense(dense_operand((matrix.shape[0], dense.shape[1]), dense.dtype))
        matrix, dense = matrix.detach().requires_grad_(), dense.detach().requires_grad_()

        def step() -> list[ms.Tensor]:
            product = matrix.mm(dense)
            product.backward(seed)
            results = [product, matrix.grad.values, dense.grad]
            matrix.grad = dense.grad = None
            return results

        return {"mm, backward": step}

    def spgemm(self, left: ms.CSRTensor, right: ms.CSRTensor) -> Calls:
        return {"@": lambda: left @ right}

    def spgemm_again(self, left: ms.CSRTensor, right: ms.CSRTensor) -> Calls:
        first, second = left.values.clone(), right.values.clone()
        latest = left @ right

        def multiply() -> ms.CSRTensor:
            nonlocal latest
            latest = left.with_values(first) @ right.with_values(second)
            return latest

        return {"with_values, @": multiply}

    def sampled_product(self, mask: ms.CSRTensor, right: ms.Tensor) -> Calls:
        left = self.dense(dense_operand((mask.shape[0], right.shape[1]), right.dtype))
        return {"masked_matmul": lambda: ms.sparse.masked_matmul(left, right.T, mask)}

    def mm_max(self, matrix: ms.CSRTensor, dense: ms.Tensor) -> Calls:
        return {"mm": lambda: matrix.mm(dense, reduce="max")}

    def add(self, left: ms.CSRTensor, right: ms.CSRTensor) -> Calls:
        return {"+": lambda: left + right}

    def assemble(self, _: ms.CSRTensor, entries: ms.COOTensor) -> Calls:
        return {"coalesce, to_csr": lambda: entries.coalesce().to_csr()}

    def assemble_again(self, _: ms.CSRTensor, entries: ms.COOTensor) -> Calls:
        values = entries.values.clone()
        entries.coalesce().to_csr()
        return {"with_values": lambda: entries.with_values(values).coalesce().to_csr()}

    def transpose(self, matrix: ms.CSRTensor, _: ms.CSRTensor) -> Calls:
        return {"T": lambda: matrix.T}

    def gather_rows(self, matrix: ms.CSRTensor, rows: ms.Tensor) -> Calls:
        return {"[]": lambda: matrix[rows]}

    def row_sums(self, matrix: ms.CSRTensor, _: ms.CSRTensor) -> Calls:
        return {"sum": lambda: matrix.sum(1, keepdims=False)}

    def column_sums(self, matrix: ms.CSRTensor, _: ms.CSRTensor) -> Calls:
        return {"sum": lambda: matrix.sum(0, keepdims=False)}

    def gemm(self, problem: Problem, operands: list[Stacks]) -> Calls:
        return {"plan.run": ms.blas.GroupedGemm(**self.gemm_arguments(problem, operands)).run}

    def gemm_one_off(self, problem: Problem, operands: list[Stacks]) -> Calls:
        arguments = self.gemm_arguments(problem, operands)
        return {"gemm_grouped_batched": partial(ms.blas.gemm_grouped_batched, **arguments)}

    def gemm_arguments(self, problem: Problem, operands: list[Stacks]) -> dict[str, list]:
        """The buffers are the arrays under the tensors."""
        return problem.blas_arguments([Stacks(*map(self.export, stacks)) for stacks in operands])
