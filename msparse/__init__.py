"""Fast sparse tensors, compiled with Numba."""

from msparse import initializer, ops, sparse
from msparse._dense.creation import *  # noqa: F403
from msparse._dense.pointwise import *  # noqa: F403
from msparse._dense.reductions import *  # noqa: F403
from msparse._dense.shapes import *  # noqa: F403
from msparse._devices import cuda_is_available, device, set_device, synchronize
from msparse._dtypes import (
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from msparse._dtypes import bool_ as bool
from msparse._exchange import from_scipy
from msparse._grad_mode import enable_grad, is_grad_enabled, no_grad
from msparse._io import load
from msparse._tensors.coo import COOTensor
from msparse._tensors.csr import CSRTensor
from msparse._tensors.dense import Tensor
from msparse._tensors.row import RowTensor
from msparse.kernels_cpu.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "COOTensor",
    "CSRTensor",
    "RowTensor",
    "Tensor",
    "bool",
    "bool_",
    "complex64",
    "complex128",
    "cuda_is_available",
    "device",
    "enable_grad",
    "float16",
    "float32",
    "float64",
    "from_scipy",
    "get_num_threads",
    "initializer",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "load",
    "no_grad",
    "ops",
    "set_device",
    "set_num_threads",
    "sparse",
    "synchronize",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]  # fmt: skip
