"""The dtype that Python floats and new tensors get when a call names none."""

from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import DType
from msparse._base.devices import set_device
from msparse._dense.creation.tokens import TensorType


def get_default_dtype() -> DType:
    """The dtype of Python floats: float32, unless it has been set."""
    return dtypes.default_dtype("f")


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the dtype of Python floats, and with it that of complex numbers, for the process."""
    dtype = dtypes.as_dtype(d)
    if dtype.kind != "f":
        raise TypeError(f"the default dtype must be a float, not {dtype}")
    dtypes.set_default_float(dtype)


def set_default_tensor_type(t: TensorType | str) -> None:
    """Set the default dtype and device by a name: `DoubleTensor`, `"torch.cuda.FloatTensor"`."""
    name = str(t).removeprefix("torch.").removeprefix("msparse.")
    tensor_type = TensorType.__members__.get(name.removeprefix("cuda."))
    if tensor_type is None:
        error = ValueError if isinstance(t, str) else TypeError
        raise error(
            f"{t!r} cannot be the default type: name HalfTensor, FloatTensor or DoubleTensor"
        )
    set_device("cuda" if name.startswith("cuda.") else "cpu")
    set_default_dtype(tensor_type.value)
