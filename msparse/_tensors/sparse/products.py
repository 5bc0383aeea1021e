"""The members of the sparse tensors for matrix products."""

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from msparse._core.autograd.grad_mode import no_grad
from msparse._core.handles import COOTensor, CSRTensor, DenseLike, Sparse, SparseTensor, wrap
from msparse._core.operands import multiplies_itself
from msparse._core.scoping import scoped
from msparse._sparse import formats
from msparse._sparse.products.options import Messages, Update
from msparse._sparse.products.times_dense import (
    dense_operand,
    dense_times_sparse,
    sparse_times_dense,
)
from msparse._sparse.products.times_sparse import sparse_times_sparse
from msparse._tensors.dense import Tensor
from msparse.kernels_cpu.compiler.threads import pool

_Reduce = Literal["sum", "mean", "max", "min"]
# The defaults of alpha and beta. They are compared with `is`, which is safe for any argument.
_ONE, _ZERO = 1, 0
_USUAL_OPERANDS = frozenset({Tensor, np.ndarray})


class ProductMembers(Sparse):
    __slots__ = ()

    def mv(
        self,
        dense_vector: DenseLike,
        *,
        out: Tensor | NDArray[Any] | None = None,
        alpha: complex = _ONE,
        beta: complex = _ZERO,
        reduce: _Reduce = "sum",
        combine: Literal["mul", "add"] = "mul",
        duplicates: Literal["add", "keep"] | None = None,
        empty: complex | None = None,
    ) -> Tensor:
        """`alpha * self @ dense_vector + beta * out`, written to `out` if that is given.

        Args:
            dense_vector: Of shape (N,) or (N, 1), for a matrix of shape (M, N).
            out: A tensor or an array of the result's shape, and of its dtype or a wider one.
            alpha: The factor of the product. With 0, the operands are not read.
            beta: The factor of `out`. With 0, `out` is not read.
            reduce, combine, duplicates, empty: As in `mm`.

        Returns:
            A Tensor of shape (M,) or (M, 1), as the vector has one axis or two.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.mv([1.0, 10.0]).tolist()
            [1.0, 32.0]
            >>> A.mv([1.0, 10.0], out=ms.ones(2), alpha=2, beta=1).tolist()
            [3.0, 65.0]
        """
        messages = update = None
        if not (reduce == "sum" and combine == "mul" and duplicates is None and empty is None):
            messages = Messages(reduce, combine, duplicates, empty)
        if not (out is None and alpha is _ONE and beta is _ZERO):
            update = Update(out, alpha, beta)
        return sparse_times_dense(self, dense_vector, "mv", messages, update)

    def mm(
        self,
        matrix: "DenseLike | SparseTensor | None" = None,
        *,
        out: Tensor | NDArray[Any] | None = None,
        alpha: complex = _ONE,
        beta: complex = _ZERO,
        reduce: _Reduce = "sum",
        combine: Literal["mul", "add"] = "mul",
        duplicates: Literal["add", "keep"] | None = None,
        empty: complex | None = None,
        dense_matrix: DenseLike | None = None,
    ) -> Any:
        """`alpha * self @ matrix + beta * out`, written to `out` if that is given.

        Shape (M, N, H) with values (nnz, H) has H heads: it takes (H, N, K) or a shared (N, K),
        and gives (H, M, K).

        Args:
            matrix: Of shape (N, K), for a tensor of shape (M, N). A sparse one must be in this
                tensor's format, and come without the other arguments.
            out, alpha, beta: As in `mv`.
            reduce: How to combine the products of each row's stored entries: "sum", "mean", "max"
                or "min".
            combine: "add" puts sums in the place of products. With "min" or "max", that is min-plus
                or max-plus, in which integers stop at the ends of their range.
            duplicates: "keep" counts each stored entry on its own, where "add" counts their sum.
                The default is "keep" in min-plus and max-plus, and otherwise "add".
            empty: The result for a row that stores nothing, which the result's dtype must hold.
                The default is 0, but the dtype's highest value in min-plus and its lowest in
                max-plus.
            dense_matrix: MindSpore's older name for `matrix`.

        Returns:
            Shape (M, K): dense for a dense matrix, and sparse for a sparse one.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.mm([[1.0, 2.0], [10.0, 20.0]]).tolist()
            [[1.0, 2.0], [32.0, 64.0]]
            >>> A.mm([[1.0, 2.0], [10.0, 20.0]], reduce="max").tolist()
            [[1.0, 2.0], [30.0, 60.0]]
        """
        if (matrix is None) == (dense_matrix is None):
            raise TypeError("mm takes exactly one matrix")
        messages = update = None
        if not (reduce == "sum" and combine == "mul" and duplicates is None and empty is None):
            messages = Messages(reduce, combine, duplicates, empty)
        if not (out is None and alpha is _ONE and beta is _ZERO):
            update = Update(out, alpha, beta)
        if not isinstance(matrix, Sparse):
            operand = dense_matrix if matrix is None else matrix
            return sparse_times_dense(self, operand, "mm", messages, update)
        if type(matrix._pattern) is not type(self._pattern):
            names = f"{type(self).__name__} by a {type(matrix).__name__}"
            raise TypeError(f"mm cannot multiply a {names}: use @, which mixes formats")
        if messages:
            messages.check()
        if update or (messages and not messages.is_plain_sum):
            raise TypeError("reduce, out, alpha, beta and the other options need a dense matrix")
        return sparse_times_sparse(self, matrix)

    @overload
    def __matmul__(self, other: DenseLike) -> Tensor: ...
    @overload
    def __matmul__(self, other: "SparseTensor") -> "CSRTensor | COOTensor": ...
    def __matmul__(self, other: "DenseLike | SparseTensor") -> "Tensor | SparseTensor":
        """`self @ other`, the matrix product. Batches broadcast and formats mix.

        Args:
            other: A dense vector, or a dense or sparse matrix or batch of matrices.

        Returns:
            A Tensor for a dense operand. A sparse result is CSR if `self` is, or else COO.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> (A @ [1.0, 10.0]).tolist()
            [1.0, 32.0]
            >>> (A @ A).to_dense().tolist()
            [[1.0, 0.0], [8.0, 9.0]]
        """
        if type(other) not in _USUAL_OPERANDS:
            if isinstance(other, Sparse):
                return sparse_times_sparse(self, other)
            if multiplies_itself(other):
                return NotImplemented
        return sparse_times_dense(self, other)

    @scoped
    def __rmatmul__(self, other: DenseLike) -> Tensor:
        """`other @ self` for a dense `other`. The result is dense and column-major.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> (ms.tensor([1.0, 10.0]) @ A).tolist()
            [21.0, 30.0]
        """
        return dense_times_sparse(other, self)

    def matvec(self, x: DenseLike) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        pool.expect_crowding()
        return self.mv(x).asnumpy()

    def matmat(self, x: DenseLike) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        pool.expect_crowding()
        return self.mm(dense_matrix=x).asnumpy()

    def rmatvec(self, x: DenseLike) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        pool.expect_crowding()
        return self._rmatvec(x).asnumpy()

    def rmatmat(self, x: DenseLike) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        return self._adjoint().matmat(x)

    @scoped
    def _rmatvec(self, data: DenseLike) -> Tensor:
        vector, shape = dense_operand(data, self), self._pattern.shape
        if len(shape) != 2 or vector.shape not in (shape[:1], (shape[0], 1)):
            return self._adjoint().mv(vector)
        with no_grad():  # conjugating the two vectors spares a copy of the values
            flat = vector._array.reshape(-1)
            is_complex = self._values.dtype.kind == "c"
            product = dense_times_sparse(wrap(flat.conj() if is_complex else flat), self)._array
        product = product.conj() if is_complex else product
        return wrap(product.reshape(shape[1], *vector.shape[1:]))

    @scoped
    def _adjoint(self) -> "SparseTensor":
        transposed = formats.transposed(self)
        return transposed.conj() if self._values.dtype.kind == "c" else transposed
