"""What the three sparse tensors have in common."""

import math
from typing import Any, Literal, Self, cast, overload

from numpy.typing import DTypeLike, NDArray

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import CPU, Device
from msparse._core import construction
from msparse._core.handles import COOTensor, CSRTensor, Sparse, wrap
from msparse._core.operands import multiplies_itself
from msparse._core.patterns.pattern import Pattern
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table
from msparse._exchange.scipy_arrays import to_scipy
from msparse._sparse import densify, formats, pointwise
from msparse._sparse.products.optimize import freeze, optimized
from msparse._sparse.products.reduced import reduced_product
from msparse._sparse.products.scaling import Update
from msparse._sparse.products.times_dense import (
    dense_operand,
    dense_times_sparse,
    plain_product,
    sparse_times_dense,
)
from msparse._sparse.products.times_sparse import sparse_times_sparse
from msparse._sparse.reductions.sums import sum_axes
from msparse._tensors.arguments import destination
from msparse._tensors.dense import Tensor
from msparse._tensors.display import describe
from msparse._tensors.sparse.arithmetic import ArithmeticMembers
from msparse._tensors.sparse.gradients import SparseGradientMembers
from msparse._tensors.sparse.methods import OperationMembers
from msparse._tensors.sparse.numpy_protocols import SparseNumPyMembers

DenseLike = Tensor | NDArray[Any] | list[Any] | tuple[Any, ...]
_ONE, _ZERO = 1, 0  # the defaults of alpha and beta, told from other numbers by identity


class SparseTensor(
    ArithmeticMembers,
    OperationMembers,
    SparseGradientMembers,
    SparseNumPyMembers,
):
    """An immutable pattern, with values that stay live.

    Entries may be unsorted, and those at one position add up.
    """

    __slots__ = ()
    _FORMAT: type[Pattern]
    _PARTS: tuple[str, ...] = ("indices", "values")

    def _assemble(self, pattern: Pattern, values: Tensor) -> None:
        self._pattern, self._values, self._optimized_mv = pattern, values, None
        values._is_stored = True

    def _copies(self, original: Any, keyword: str, **parts: Any) -> bool:
        """Check that a constructor has either all its parts or an `original`, and copy that."""
        name = type(self).__name__
        if original is None:
            if missing := [part for part, given in parts.items() if given is None]:
                raise TypeError(f"{name} needs {' and '.join(missing)}, or else {keyword}")
            return False
        if any(given is not None for given in parts.values()):
            raise TypeError(f"{name} takes {keyword} or {', '.join(parts)}, not both")
        if not isinstance(original, Sparse) or type(original._pattern) is not self._FORMAT:
            raise TypeError(f"{keyword} must be a {name}, not {type(original).__name__}")
        self._assemble(original._pattern, original._values)
        self._optimized_mv = original._optimized_mv
        return True

    def _exposed(self, indices: Array) -> Tensor:
        return wrap(self._pattern.kernels.read_only(indices))

    @property
    def values(self) -> Tensor:
        """The stored values. A write to them changes this tensor."""
        return self._values

    @values.setter
    def values(self, values: Tensor) -> None:
        if values is not self._values:  # `A.values -= step` assigns the same tensor back
            raise AttributeError("values cannot be replaced: write into them, or use with_values")

    @property
    def shape(self) -> Shape:
        """The shape of the dense equivalent."""
        return self._pattern.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._pattern.shape)

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self._values.dtype

    @property
    def device(self) -> Device:
        """Where the data lives."""
        return self._pattern.device

    @property
    def size(self) -> int:
        """The number of stored values."""
        return self._values.size

    @property
    def itemsize(self) -> int:
        """The bytes in one value."""
        return self._values.itemsize

    @property
    @scoped
    def T(self) -> Self:
        """A coalesced copy with the two matrix axes swapped. That of a RowTensor is a COOTensor."""
        return cast(Self, formats.snapshot(formats.transposed(self), self))

    def nnz(self) -> int:
        """The number of stored entries, zeros and duplicates included."""
        return self._pattern.nnz

    def numel(self) -> int:
        """The number of elements in the dense equivalent."""
        return math.prod(self._pattern.shape)

    def mv(
        self,
        dense_vector: DenseLike,
        *,
        out: Any = None,
        alpha: complex = _ONE,
        beta: complex = _ZERO,
    ) -> Tensor:
        """`alpha * self @ dense_vector + beta * out`, written to `out` if that is given.

        A vector of shape (N,) gives (M,), and one of shape (N, 1) gives (M, 1).
        """
        if not (out is None and alpha is _ONE and beta is _ZERO):
            return self._mv(dense_vector, Update(out, alpha, beta))
        product = plain_product(self, dense_vector, 1) if self._pattern.device is CPU else None
        return self._mv(dense_vector, None) if product is None else product

    @scoped
    def _mv(self, data: Any, update: Update | None) -> Tensor:
        vector = dense_operand(data, self, update and update.out)
        if vector._array.ndim > 1 and vector.shape[-1] != 1:
            raise ValueError(f"mv takes a vector of shape (N,) or (N, 1), not {vector.shape}")
        return sparse_times_dense(self, vector, update)

    def mm(
        self,
        matrix: "DenseLike | SparseTensor | None" = None,
        *,
        out: Any = None,
        alpha: complex = _ONE,
        beta: complex = _ZERO,
        reduce: Literal["sum", "mean", "max", "min"] = "sum",
        dense_matrix: DenseLike | None = None,
    ) -> Any:
        """`alpha * self @ matrix + beta * out`, written to `out` if that is given.

        A dense matrix gives a dense result. A sparse one, in this tensor's format and without
        the other arguments, gives a sparse result. `dense_matrix` is MindSpore's older name.

        `reduce` combines the products of each row's stored entries; an empty row gives 0.
        Shape (M, N, H) with values (nnz, H) has H heads: it takes (H, N, K) or a shared (N, K),
        and gives (H, M, K).
        """
        if (matrix is None) == (dense_matrix is None):
            raise TypeError("mm takes exactly one matrix")
        update = (
            None if out is None and alpha is _ONE and beta is _ZERO else Update(out, alpha, beta)
        )
        if update is None and reduce == "sum" and self._pattern.device is CPU:
            product = plain_product(self, matrix, 2)
            if product is not None:
                return product
        if not isinstance(matrix, Sparse):
            return self._mm(dense_matrix if matrix is None else matrix, reduce, update)
        if type(matrix._pattern) is not type(self._pattern):
            names = f"{type(self).__name__} by a {type(matrix).__name__}"
            raise TypeError(f"mm cannot multiply a {names}: use @, which mixes formats")
        if update is not None or reduce != "sum":
            raise TypeError("reduce, out, alpha and beta need a dense matrix")
        return self._matmul(matrix)

    @scoped
    def _mm(self, matrix: Any, reduce: Any, update: Update | None) -> Any:
        dense = dense_operand(matrix, self, update and update.out)
        if dense._array.ndim < 2:
            raise ValueError(f"mm takes a matrix, not shape {dense.shape}: use mv for a vector")
        if reduce != "sum" or self._pattern.entry_shape:
            return reduced_product(self, dense, reduce, update)
        return sparse_times_dense(self, dense, update)

    @overload
    def __matmul__(self, other: DenseLike) -> Tensor: ...
    @overload
    def __matmul__(self, other: "SparseTensor") -> "CSRTensor | COOTensor": ...
    def __matmul__(self, other: Any) -> Any:
        """Batches broadcast and formats mix. A sparse result is CSR if `self` is, or else COO."""
        product = plain_product(self, other) if self._pattern.device is CPU else None
        return self._matmul(other) if product is None else product

    @scoped
    def _matmul(self, other: Any) -> Any:
        if isinstance(other, Sparse):
            return sparse_times_sparse(self, other)
        if multiplies_itself(other):
            return NotImplemented
        return sparse_times_dense(self, dense_operand(other, self))

    @scoped
    def __rmatmul__(self, other: DenseLike) -> Tensor:
        return dense_times_sparse(dense_operand(other, self), self)

    def matvec(self, x: DenseLike) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        return self.mv(x).asnumpy()

    def matmat(self, x: DenseLike) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        return self.mm(dense_matrix=x).asnumpy()

    def rmatvec(self, x: DenseLike) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        return self._adjoint().matvec(x)

    def rmatmat(self, x: DenseLike) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        return self._adjoint().matmat(x)

    @scoped
    def _adjoint(self) -> "SparseTensor":
        transposed = formats.transposed(self)
        return pointwise.conjugate(transposed) if self.dtype.kind == "c" else transposed

    @scoped
    def sum(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """Dense sums along `axis`, which stays with size 1 unless `keepdims` is False.

        With no axis the result has none. Bools and integers give int64.
        """
        return sum_axes(self, axis, keepdims)

    @scoped
    def abs(self) -> Self:
        """The absolute value of each entry, after duplicates are added up."""
        return pointwise.mapped(table.ABS, self)

    def __abs__(self) -> Self:
        return self.abs()

    @scoped
    def astype(self, dtype: DTypeLike) -> Self:
        """A copy in another dtype, made after duplicates are added up."""
        return pointwise.cast(self, dtypes.as_dtype(dtype))

    @scoped
    def coalesce(self) -> Self:
        """A copy with sorted entries and with duplicates added up. Stored zeros stay."""
        return formats.snapshot(formats.coalesced(self), self)

    @scoped
    def eliminate_zeros(self) -> Self:
        """A coalesced copy without the entries that are zero."""
        return formats.without_zeros(self)

    def with_values(self, values: DenseLike) -> Self:
        """This pattern, and all that is planned for it, sharing new `values`."""
        return construction.with_values(self, values)

    @scoped
    def optimize(self) -> "CSRTensor":
        """An equal CSRTensor with read-only values, laid out for repeated `mv`."""
        return optimized(self)

    def to(self, device: Any = None, dtype: DTypeLike | None = None) -> Self:
        """This tensor on `device` and in `dtype`: itself, if it is so already."""
        device, dtype = destination(device, dtype, self.device, self.dtype)
        moved = self if device == self.device else formats.moved(self, device)
        return moved if dtype == self.dtype else moved.astype(dtype)

    @scoped
    def to_coo(self) -> "COOTensor":
        """A COO copy with the entries in the same order."""
        return formats.snapshot(formats.as_coo(self), self)

    @scoped
    def to_csr(self) -> "CSRTensor":
        """A CSR copy. Within a row, entries keep their order and duplicates stay."""
        return formats.snapshot(formats.as_csr(self), self)

    @scoped
    def to_dense(self) -> Tensor:
        """A dense copy, with duplicates added up and with zeros in the gaps."""
        return densify.to_dense(self)

    @scoped
    def to_scipy(self) -> Any:
        """A copy as a SciPy `csr_array` or, unless this is one CSR matrix, as a `coo_array`."""
        return to_scipy(self)

    def __bool__(self) -> bool:
        if self.numel() != 1:
            raise ValueError(
                f"only a tensor of one element is true or false, not shape {self.shape}: "
                "test nnz(), or `is None`"
            )
        return bool(self.to_dense())

    def __reduce__(self) -> tuple[Any, ...]:
        parts = [getattr(self, part) for part in self._PARTS]
        state = {"optimized": self._optimized_mv is not None}
        return type(self), (*parts, self.shape), state

    @scoped
    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["optimized"]:
            freeze(self)

    def __repr__(self) -> str:
        parts = {part: getattr(self, part)._array for part in self._PARTS}
        return describe(self, **parts)
