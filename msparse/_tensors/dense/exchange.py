"""Handing tensors to other libraries."""

from typing import Any

from msparse._base.devices import CPU
from msparse._core import dlpack
from msparse._core.autograd.graph import is_recording
from msparse._core.backends import copied, device_of, kernels_of, to_host, working_on
from msparse._core.handles import Dense
from msparse._exchange import torch_tensors
from msparse._tensors.dense.numpy_protocols import NumPyMembers


class _UfuncsDeclinedOnGPU:
    """An `__array_ufunc__` that is None on a GPU tensor, so that `cupy_array + tensor` is a Tensor.

    CuPy would otherwise compute it itself, through `__cuda_array_interface__`. It asks the
    instance, whereas NumPy asks the class.
    """

    def __get__(self, tensor: Dense | None, owner: type | None = None) -> Any:
        if tensor is not None and device_of(tensor._array) is not CPU:
            return None
        return NumPyMembers.__array_ufunc__.__get__(tensor, owner)


class DenseExchangeMembers(Dense):
    __slots__ = ()

    __array_ufunc__: Any = _UfuncsDeclinedOnGPU()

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
        stream: Any = None,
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
        """Absent on the CPU, and wherever a consumer could lose a gradient or spoil a pattern."""
        array, device = self._array, device_of(self._array)
        if device is CPU:
            raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
        if is_recording(self):
            raise AttributeError("a tensor that requires grad cannot be exported: use detach()")
        if not kernels_of(array).is_writable(array):
            raise AttributeError("a read-only tensor cannot be exported: use clone()")
        with working_on(device):  # whose current stream the consumer has to wait for
            return array.__cuda_array_interface__
