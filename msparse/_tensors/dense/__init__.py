"""The dense tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from msparse._base import dtypes
from msparse._base.arrays import DType, Shape
from msparse._base.devices import CPU, Device, DeviceLike, resolve
from msparse._base.dtypes import int64
from msparse._base.shapes import ShapeLike, as_shape
from msparse._core import construction, dlpack
from msparse._core.autograd.backward import backward
from msparse._core.autograd.graph import Node, is_recording, node_of, set_requires_grad
from msparse._core.autograd.views import detached
from msparse._core.backends import (
    copied,
    device_of,
    kernels_of,
    require_device,
    to_host,
    working_on,
)
from msparse._core.handles import (
    COOTensor,
    CSRTensor,
    Dense,
    DenseLike,
    Operand,
    Sparse,
    SparseTensor,
    public_class_for,
)
from msparse._core.operands import as_dense
from msparse._core.patterns.pattern import COOPattern, CSRPattern, RowPattern
from msparse._core.scoping import scoped
from msparse._dense import creation
from msparse._dense.creation.initializers import Initializer
from msparse._exchange import torch_tensors
from msparse._sparse import conversions
from msparse._tensors.arguments import Destination, destination, shape_of
from msparse._tensors.dense.methods import FunctionMembers
from msparse._tensors.dense.numpy_protocols import NumPyMembers
from msparse._tensors.display import dense_html, describe
from msparse._tensors.queries import query


def _check_assigned(gradient: object, node: Node) -> None:
    is_rows = isinstance(gradient, Sparse) and isinstance(gradient._pattern, RowPattern)
    if not (is_rows or isinstance(gradient, Dense)):
        raise TypeError(
            f"grad must be a Tensor, a RowTensor or None, not {type(gradient).__name__}"
        )
    tensor = cast("Tensor | SparseTensor", gradient)
    stored = tensor._values if isinstance(tensor, Sparse) else tensor
    require_device(stored._array, node.device, "grad")
    if tensor.dtype != node.dtype:
        raise TypeError(f"grad must have dtype {node.dtype}, not {tensor.dtype}")
    if tensor.shape != node.shape:
        raise ValueError(f"grad must have shape {node.shape}, not {tensor.shape}")


@public_class_for(Dense)
class Tensor(NumPyMembers, FunctionMembers):
    """A dense array on one device. It copies `input_data`, or has a `shape` that `init` fills.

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
        input_data: Operand | None = None,
        dtype: DTypeLike | None = None,
        shape: ShapeLike | None = None,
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

    from_numpy = staticmethod(creation.from_numpy)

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

    def astype(self, dtype: DTypeLike) -> Tensor:
        """A copy in another dtype."""
        return construction.dense_from(self, dtypes.as_dtype(dtype), None, copy=True)

    def to(self, device: Destination | None = None, dtype: DTypeLike | None = None) -> Tensor:
        """This tensor on `device` and in `dtype`. If nothing changes, it is not copied."""
        device, dtype = destination(device, dtype, self.device, self.dtype)
        return construction.dense_from(self, dtype, device, copy=False)

    @scoped
    def to_csr(self) -> CSRTensor:
        """A CSRTensor of the elements that are not zero. Axes before the last two are a batch.

        Examples:
            >>> import msparse as ms
            >>> ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            CSRTensor(shape=(2, 2), dtype=float32,
                      indptr=[0, 1, 3],
                      indices=[0, 0, 1],
                      values=[1., 2., 3.])
        """
        return conversions.from_dense(self, CSRPattern)

    @scoped
    def to_coo(self) -> COOTensor:
        """A COOTensor of the elements that are not zero.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[0.0, 1.0], [2.0, 0.0]]).to_coo()
            >>> A.indices.tolist(), A.values.tolist()
            ([[0, 1], [1, 0]], [1.0, 2.0])
        """
        return conversions.from_dense(self, COOPattern)

    @scoped
    def to_sparse_csr(self) -> CSRTensor:
        """`to_csr`, with int64 indices as in Paddle."""
        return conversions.with_index_dtype(conversions.from_dense(self, CSRPattern), int64)

    @scoped
    def to_sparse_coo(self, sparse_dim: int | None = None) -> COOTensor:
        """COO with int64 indices along the first `sparse_dim` axes, by default all of them."""
        count = self._array.ndim if sparse_dim is None else sparse_dim
        return conversions.with_index_dtype(conversions.blocks_of_dense(self, count), int64)

    def to_dense(self) -> Self:
        """This tensor itself."""
        return self

    @query
    def is_sparse(self) -> bool:
        """False: this tensor is dense."""
        return False

    @query
    def is_sparse_csr(self) -> bool:
        """False: this tensor is dense."""
        return False

    def is_sparse_coo(self) -> bool:
        """False: this tensor is dense."""
        return False

    def sparse_dim(self) -> int:
        """0: no axis is sparse."""
        return 0

    def dense_dim(self) -> int:
        """The number of axes, which are all dense."""
        return self._array.ndim

    def is_same_shape(self, y: DenseLike | Sparse) -> bool:
        """Whether `y`, sparse or dense, has this shape."""
        return self._array.shape == shape_of(y)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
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

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` computes a gradient for this tensor. It can be set on a leaf."""
        return node_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        set_requires_grad(self, wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return this tensor.

        Examples:
            >>> import msparse as ms
            >>> x = ms.ones(2).requires_grad_()
            >>> (3 * x).sum().backward()
            >>> x.grad.tolist()
            [3.0, 3.0]
        """
        set_requires_grad(self, requires_grad)
        return self

    @property
    def stop_gradient(self) -> bool:
        """Paddle's name for the opposite of `requires_grad`."""
        return not self.requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        set_requires_grad(self, not stop)

    @property
    def is_leaf(self) -> bool:
        """Whether this tensor is not the recorded result of an operation."""
        node = node_of(self)
        return node is None or node.is_leaf

    @property
    def grad(self) -> Any:
        """The gradients that `backward` has added up for a leaf, or None. Assign None to clear it.

        It is a RowTensor if all of them came through `index_select(..., sparse_grad=True)`.
        """
        node = node_of(self)
        return node and node.grad

    @grad.setter
    def grad(self, gradient: Tensor | SparseTensor | None) -> None:
        if gradient is not None:
            _check_assigned(gradient, self._node("has no grad to set"))
        if node := node_of(self):
            node.grad, node.row_buffer = gradient, None

    def retain_grad(self) -> None:
        """Let `backward` fill `grad` even though this tensor is not a leaf."""
        self._node("has no grad to retain").keeps_grad = True

    def detach(self) -> Tensor:
        """A tensor that shares this one's memory but not its history."""
        return detached(self)

    @scoped
    def backward(self, gradient: Operand | None = None, retain_graph: bool = False) -> None:
        """Add the gradient of this tensor to the `grad` of each leaf that it was computed from.

        Args:
            gradient: The gradient of a scalar with respect to this tensor, in this tensor's shape.
                It is needed unless the tensor is one real number.
            retain_graph: Keep the graph for another call, instead of freeing it.

        Examples:
            >>> import msparse as ms
            >>> x = ms.tensor([1.0, 2.0], requires_grad=True)
            >>> (x * x).sum().backward()
            >>> x.grad.tolist()
            [2.0, 4.0]
        """
        node, array = self._node("has nothing to differentiate"), self._array
        kernels = kernels_of(array)
        if gradient is None:
            if array.size != 1 or array.dtype.kind == "c":
                raise RuntimeError(
                    "backward() needs a gradient unless the tensor is one real number, "
                    f"but this is {array.dtype} of shape {array.shape}"
                )
            seed = kernels.xp.ones(array.shape, array.dtype)
        else:
            seed = as_dense(gradient, "the gradient", device_of(array), array.dtype)._array
            if seed.shape != array.shape:
                raise ValueError(f"the gradient has shape {seed.shape}, not {array.shape}")
        if seed.dtype != array.dtype:
            seed = kernels.cast(seed, array.dtype)
        backward(node, seed, retain_graph)

    def _node(self, consequence: str) -> Node:
        if (node := node_of(self)) is None:
            raise RuntimeError(f"this tensor does not require grad, so it {consequence}")
        return node

    def to_torch(self) -> Any:
        """A torch tensor that shares this one's memory, unless that is read-only or reversed.

        Gradients do not cross, so a tensor that requires grad must be detached first.
        """
        return torch_tensors.dense_to_torch(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.dlpack_device(self._array)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lend this tensor's memory. Read-only or reversed memory is copied, if `copy` allows."""
        if is_recording(self):
            raise BufferError("a tensor that requires grad cannot be exported: use detach()")
        array = self._array
        if dl_device is None or tuple(dl_device) == self.__dlpack_device__():
            obstacle = dlpack.obstacle_to_lending(array)
        elif tuple(dl_device) == (dlpack.HOST, 0):
            obstacle = f"it is on {device_of(array)}"
        else:
            raise BufferError(f"cannot export to DLPack device {dl_device}: move it with .to()")
        if obstacle and copy is False:
            raise BufferError(f"this tensor cannot be exported without a copy: {obstacle}")
        if dl_device is not None and dl_device[0] != self.__dlpack_device__()[0]:
            array = to_host(array)
        elif obstacle or copy:
            array = copied(array)
        with working_on(device_of(array)):
            return array.__dlpack__(stream=stream, max_version=max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Absent on the CPU, and for a tensor that requires grad or is read-only."""
        array, device = self._array, device_of(self._array)
        if device is CPU:
            raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
        if is_recording(self):
            raise AttributeError("a tensor that requires grad cannot be exported: use detach()")
        if not kernels_of(array).is_writable(array):
            raise AttributeError("a read-only tensor cannot be exported: use clone()")
        with working_on(device):  # the consumer has to wait for this device's current stream
            return array.__cuda_array_interface__
