"""The dense tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from msparse._base import dtypes
from msparse._base.arrays import DType, Shape
from msparse._base.devices import CPU, Device, DeviceLike, resolve
from msparse._base.shapes import as_shape
from msparse._core import construction
from msparse._core.backends import device_of, to_host
from msparse._core.handles import COOTensor, CSRTensor, Dense, public_class_for, wrap
from msparse._core.operands import from_array
from msparse._core.patterns.pattern import COOPattern, CSRPattern
from msparse._core.scoping import scoped
from msparse._dense.creation.initializers import Initializer
from msparse._sparse import densify
from msparse._tensors.arguments import destination
from msparse._tensors.dense.exchange import DenseExchangeMembers
from msparse._tensors.dense.gradients import GradientMembers
from msparse._tensors.dense.methods import FunctionMembers
from msparse._tensors.dense.numpy_protocols import NumPyMembers
from msparse._tensors.dense.pointwise import PointwiseMembers
from msparse._tensors.display import dense_html, describe


@public_class_for(Dense)
class Tensor(
    DenseExchangeMembers,
    GradientMembers,
    NumPyMembers,
    PointwiseMembers,
    FunctionMembers,
):
    """A dense array on one device: a copy of data, or a `shape` that `init` fills.

    Args:
        input_data: A number, nested lists, an array or a tensor.
        dtype: By default an array keeps its own; Python floats give float32 and ints give int64.
        shape: The shape of a new tensor, given with `init` and without data.
        init: One of `msparse.initializer`.
        device: Such as "cpu" or "cuda:1".

    Examples:
        >>> import msparse as ms
        >>> x = ms.Tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> x @ x + 1
        Tensor(shape=(2, 2), dtype=float32,
               value=[[ 8., 11.],
                      [16., 23.]])
        >>> ms.Tensor(shape=(2,), init=ms.initializer.One()).tolist()
        [1.0, 1.0]
    """

    __slots__ = ()

    def __init__(
        self,
        input_data: Any = None,
        dtype: DTypeLike | None = None,
        shape: Any = None,
        init: Initializer | None = None,
        *,
        device: DeviceLike | None = None,
    ) -> None:
        if input_data is not None and shape is None and init is None:
            made = construction.dense_from(input_data, dtype, device, copy=True)
        elif input_data is not None or shape is None or init is None:
            raise TypeError("Tensor takes either data, or both `shape` and `init`")
        elif not isinstance(init, Initializer):
            raise TypeError(f"init must be an initializer such as One(), not {init!r}")
        else:
            dtype = dtypes.default_dtype("f") if dtype is None else dtypes.as_dtype(dtype)
            made = init._generate(as_shape(shape), dtype, resolve(device))
        self._array, self._history = made._array, None

    @staticmethod
    def from_numpy(array: NDArray[Any]) -> "Tensor":
        """A CPU tensor that shares the memory of `array`, unless its byte order is foreign."""
        if not isinstance(array, np.ndarray):
            raise TypeError(f"from_numpy takes a NumPy array, not {type(array).__name__}")
        return wrap(from_array(array, "the array"))

    @property
    def shape(self) -> Shape:
        """The extent of each axis."""
        return self._array.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._array.dtype

    @property
    def device(self) -> Device:
        """Where the data lives."""
        return device_of(self._array)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._array.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._array.size

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._array.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all elements."""
        return self._array.nbytes

    @property
    def strides(self) -> Shape:
        """The bytes from one element to the next, along each axis."""
        return self._array.strides

    def numel(self) -> int:
        """The number of elements."""
        return self._array.size

    def asnumpy(self) -> NDArray[Any]:
        """The elements on the host. For a CPU tensor, the array shares its memory."""
        return to_host(self._array).view()

    def numpy(self) -> NDArray[Any]:
        """Paddle's and PyTorch's name for `asnumpy`."""
        return self.asnumpy()

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers; with no axes, one number."""
        return self.asnumpy().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"only a tensor of one element is a number, not shape {self.shape}")
        return self.asnumpy().item()

    def astype(self, dtype: DTypeLike) -> "Tensor":
        """A copy in another dtype."""
        return construction.dense_from(self, dtypes.as_dtype(dtype), None, copy=True)

    def to(self, device: Any = None, dtype: DTypeLike | None = None) -> "Tensor":
        """This tensor on `device` and in `dtype`: itself, if it is so already."""
        device, dtype = destination(device, dtype, self.device, self.dtype)
        return construction.dense_from(self, dtype, device, copy=False)

    @scoped
    def to_csr(self) -> "CSRTensor":
        """A CSRTensor of the elements that are not zero. Axes before the last two are a batch.

        Examples:
            >>> import msparse as ms
            >>> ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            CSRTensor(shape=(2, 2), dtype=float32,
                      indptr=[0, 1, 3],
                      indices=[0, 0, 1],
                      values=[1., 2., 3.])
        """
        return densify.from_dense(self, CSRPattern)

    @scoped
    def to_coo(self) -> "COOTensor":
        """A COOTensor of the elements that are not zero.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[0.0, 1.0], [2.0, 0.0]]).to_coo()
            >>> A.indices.tolist(), A.values.tolist()
            ([[0, 1], [1, 0]], [1.0, 2.0])
        """
        return densify.from_dense(self, COOPattern)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise TypeError("only an integer tensor with no axes can serve as an index")
        return self.item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.device != CPU:
            raise ValueError(f"this tensor is on {self.device}: copy it to the host with asnumpy()")
        return np.array(self._array.view(), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"device": str(self.device), "requires_grad": self.requires_grad}
        return Tensor, (self.asnumpy(),), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._array = self.to(state["device"])._array
        self.requires_grad = state["requires_grad"]

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __repr__(self) -> str:
        return describe(self, value=self._array)

    def _repr_html_(self) -> str:
        return dense_html(self)


DenseLike = Tensor | NDArray[Any] | list[Any] | tuple[Any, ...]
