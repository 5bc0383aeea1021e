"""What the three sparse tensors have in common."""

from __future__ import annotations

import math
from typing import Any, Self, cast

from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import Device
from msparse._core import construction
from msparse._core.handles import COOTensor, CSRTensor, DenseLike, Operand, Sparse, wrap, wrap_like
from msparse._core.patterns.pattern import Pattern
from msparse._core.scoping import scoped
from msparse._exchange.scipy_arrays import to_scipy
from msparse._sparse import conversions, formats, pointwise
from msparse._sparse.in_place import in_order_of
from msparse._sparse.transposes import transposed_copy
from msparse._tensors.arguments import Destination, destination
from msparse._tensors.dense import Tensor
from msparse._tensors.display import describe
from msparse._tensors.queries import query
from msparse._tensors.sparse.arithmetic import ArithmeticMembers
from msparse._tensors.sparse.foreign import ForeignMembers
from msparse._tensors.sparse.methods import OperationMembers
from msparse._tensors.sparse.products import ProductMembers
from msparse._tensors.sparse.statistics import StatisticMembers


class SparseTensor(
    ArithmeticMembers,
    OperationMembers,
    StatisticMembers,
    ProductMembers,
    ForeignMembers,
):
    """The base class of CSRTensor, COOTensor and RowTensor: fixed indices, and writable values.

    Entries may be unsorted, and those at one position add up. Use this class in `isinstance` and in
    annotations, and one of the three to make a tensor.

    Examples:
        >>> import msparse as ms
        >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
        >>> isinstance(A, ms.SparseTensor), A.shape, A.nnz()
        (True, (2, 2), 3)
        >>> A.values[0] = 5.0
        >>> A.to_dense().tolist()
        [[5.0, 0.0], [2.0, 3.0]]
    """

    __slots__ = ()
    _FORMAT: type[Pattern]
    _PARTS: tuple[str, ...] = ("indices", "values")

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("SparseTensor is a base class: make a CSRTensor, COOTensor or RowTensor")

    def _assemble(self, pattern: Pattern, values: Tensor) -> None:
        self._pattern, self._values = pattern, values
        self._optimized_mv = self._loan = None
        values._is_stored = True

    def _copies(self, original: object, keyword: str, **parts: object) -> bool:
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
        """The stored values, which PyTorch spells `values()`. A write changes this tensor."""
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
        """A coalesced copy with the two matrix axes swapped. A RowTensor gives a COOTensor.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.T.to_dense().tolist()
            [[1.0, 2.0], [0.0, 3.0]]
        """
        return cast(Self, transposed_copy(self))

    @query
    def nnz(self) -> int:
        """The number of stored entries, zeros and duplicates included."""
        return self._pattern.nnz

    def numel(self) -> int:
        """The number of elements in the dense equivalent."""
        return math.prod(self._pattern.shape)

    @scoped
    def astype(self, dtype: DTypeLike) -> Self:
        """A copy in another dtype, made after duplicates are added up."""
        return pointwise.cast(self, dtypes.as_dtype(dtype))

    @scoped
    def coalesce(self) -> Self:
        """A copy with sorted entries and with duplicates added up. Stored zeros stay.

        Examples:
            >>> import msparse as ms
            >>> A = ms.COOTensor([[1, 0], [0, 1], [1, 0]], [1.0, 2.0, 3.0], (2, 2)).coalesce()
            >>> A.indices.tolist(), A.values.tolist()
            ([[0, 1], [1, 0]], [2.0, 4.0])
        """
        return formats.snapshot(formats.coalesced(self), self)

    @scoped
    def eliminate_zeros(self) -> Self:
        """A coalesced copy without the entries that are zero."""
        return formats.snapshot(formats.without_zeros(self), self)

    def with_values(self, values: DenseLike) -> Self:
        """A tensor with new `values`, which shares this one's indices and their cached plans.

        Args:
            values: One for each stored entry, in the order and the shape of `self.values`. A
                Tensor is shared, and any other array copied.

        Returns:
            A tensor of this class. Values in an array or a Tensor keep their dtype.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.with_values([7.0, 8.0, 9.0]).to_dense().tolist()
            [[7.0, 0.0], [8.0, 9.0]]
        """
        return construction.with_values(self, values)

    @scoped
    def optimize(self) -> CSRTensor:
        """An equal CSRTensor with read-only values, laid out for repeated `mv`.

        The values are copied, so later writes to this tensor do not reach the result. Its `mv` may
        add in another order, and so round differently.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> fast = A.optimize()
            >>> fast.mv([1.0, 10.0]).tolist()
            [1.0, 32.0]
        """
        return formats.optimized(self)

    def to(self, device: Destination | None = None, dtype: DTypeLike | None = None) -> Self:
        """This tensor on `device` and in `dtype`. If nothing changes, it is not copied.

        Args:
            device: Such as "cpu" or "cuda:1". A dtype may stand here alone, and so may a tensor
                whose device and dtype to take.
            dtype: The type of the values. None keeps it, as it keeps the device.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.to(ms.float64).dtype == ms.float64
            True
            >>> A.to("cpu") is A
            True
        """
        device, dtype = destination(device, dtype, self.device, self.dtype)
        moved = self if device == self.device else formats.moved(self, device)
        return moved if dtype == self.dtype else moved.astype(dtype)

    @scoped
    def to_coo(self) -> COOTensor:
        """A COO copy with the entries in the same order.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.to_coo().indices.tolist()
            [[0, 0], [1, 0], [1, 1]]
        """
        return formats.snapshot(formats.as_coo(self), self)

    @scoped
    def to_csr(self) -> CSRTensor:
        """A CSR copy. Within a row, entries keep their order and duplicates stay.

        Examples:
            >>> import msparse as ms
            >>> A = ms.COOTensor([[1, 1], [0, 0], [1, 0]], [3.0, 1.0, 2.0], (2, 2)).to_csr()
            >>> A.indptr.tolist(), A.indices.tolist(), A.values.tolist()
            ([0, 1, 3], [0, 1, 0], [1.0, 3.0, 2.0])
        """
        return formats.snapshot(formats.as_csr(self), self)

    @scoped
    def to_dense(self) -> Tensor:
        """A dense copy, with duplicates added up and with zeros in the gaps.

        Examples:
            >>> import msparse as ms
            >>> ms.COOTensor([[0, 1], [0, 1]], [1.0, 2.0], (2, 2)).to_dense().tolist()
            [[0.0, 3.0], [0.0, 0.0]]
        """
        return conversions.to_dense(self)

    @scoped
    def to_scipy(self) -> Any:
        """A copy as a SciPy `csr_array` or, unless this is one CSR matrix, as a `coo_array`.

        SciPy has no float16, so that becomes float32.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> S = A.to_scipy()
            >>> S.format, S.toarray().tolist()
            ('csr', [[1.0, 0.0], [2.0, 3.0]])
        """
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
            formats.freeze(self)

    def __repr__(self) -> str:
        parts = {part: getattr(self, part)._array for part in self._PARTS}
        return describe(self, **parts)

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` computes a gradient for the values."""
        return self._values.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` and return this tensor. Others with its values are not changed.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.requires_grad_().sum().backward()
            >>> A.grad.to_dense().tolist()
            [[1.0, 0.0], [1.0, 1.0]]
        """
        if requires_grad is not self.requires_grad:
            if not self._values.is_leaf:
                raise RuntimeError("only a leaf can stop requiring grad: use detach() on a result")
            self._values = self._values.detach().requires_grad_(requires_grad)
            self._values._is_stored = True
        return self

    @property
    def stop_gradient(self) -> bool:
        """Paddle's name for the opposite of `requires_grad`."""
        return not self.requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self.requires_grad_(not stop)

    @property
    def is_leaf(self) -> bool:
        """Whether the values are not the result of a recorded operation."""
        return self._values.is_leaf

    @property
    def grad(self) -> Self | None:
        """`values.grad` in this tensor's format and pattern, or None. Assign None to clear it."""
        gradient = self._values.grad
        if isinstance(gradient, Sparse):
            gradient = cast(SparseTensor, gradient).to_dense()
        return None if gradient is None else wrap_like(self, gradient)

    @grad.setter
    def grad(self, gradient: Self | None) -> None:
        if not isinstance(gradient, Sparse | None):
            raise ValueError("grad must be None, or have this pattern: make it with with_values")
        self._values.grad = None if gradient is None else in_order_of(self, gradient, "grad")

    def retain_grad(self) -> None:
        """Let `backward` fill `grad` even though this tensor is not a leaf."""
        self._values.retain_grad()

    def detach(self) -> Self:
        """A tensor that shares this one's pattern and values, but not its history."""
        alias = wrap_like(self, self._values.detach())
        alias._optimized_mv = self._optimized_mv
        return alias

    @scoped
    def backward(
        self, gradient: Sparse | Operand | None = None, retain_graph: bool = False
    ) -> None:
        """`values.backward`: add to the `grad` of each leaf that this tensor was computed from.

        Args:
            gradient: A dense gradient of the values, or a sparse one with this pattern. As in
                Paddle, the default is all ones: the gradient of the sum, or of its real part.
            retain_graph: Keep the graph for another call, instead of freeing it.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr().requires_grad_()
            >>> (A * A).backward()
            >>> A.grad.values.tolist()
            [2.0, 4.0, 6.0]
        """
        if isinstance(gradient, Sparse):
            gradient = in_order_of(self, gradient, "a sparse gradient")
        elif gradient is None:
            gradient = wrap(self._pattern.kernels.xp.ones_like(self._values._array))
        self._values.backward(gradient, retain_graph)
