"""The members of `Tensor` for indexing, shapes and filling."""

from typing import TYPE_CHECKING, Any

from msparse._core.backends import device_of, kernels_of
from msparse._core.handles import Dense, wrap
from msparse._core.operands import as_dense, is_python_data
from msparse._core.scoping import scoped
from msparse._primitives import construction

if TYPE_CHECKING:
    from msparse._tensors.dense import Tensor


class ShapeMembers(Dense):
    __slots__ = ()

    @scoped
    def __getitem__(self, key: Any) -> "Tensor":
        return wrap(kernels_of(self._array).xp.asarray(self._array[key]))

    @scoped
    def __setitem__(self, key: Any, value: Any) -> None:
        if not kernels_of(self._array).is_writable(self._array):
            raise ValueError("this tensor is read-only")
        if is_python_data(value):
            value = construction.dense_from(
                value, self._array.dtype, device_of(self._array), copy=False
            )
        self._array[key] = as_dense(value, "the value", device_of(self._array))._array
