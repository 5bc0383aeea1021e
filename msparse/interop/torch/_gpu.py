"""Working on a GPU as PyTorch's own operators do: on its current stream, and in its memory."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from msparse._base import cuda_loader
from msparse._base.arrays import Array
from msparse._base.devices import CPU, Device, gpu
from msparse._core.backends import working_on
from msparse._exchange.torch_tensors import load_torch, tensor_of

torch: Any = load_torch()
_NO_STREAM = contextlib.nullcontext()


def device_of_tensor(tensor: Any) -> Device:
    return gpu(tensor.get_device()) if tensor.is_cuda else CPU


def as_pytorch(
    device: Device, borrowed: object = None
) -> contextlib.AbstractContextManager[int | None]:
    """A scope for launches and new arrays, which gives the handle of the stream, if there is one.

    What is `borrowed` from an msparse tensor belongs to CuPy's stream. That stream may still be
    writing it, and must not reuse its memory while PyTorch's reads it.
    """
    return _NO_STREAM if device is CPU else _on_gpu(device, borrowed)


@contextlib.contextmanager
def _on_gpu(device: Device, borrowed: object) -> Iterator[int]:
    kernels = cuda_loader.load()
    cuda = kernels.xp.cuda
    with working_on(device):
        own = cuda.get_current_stream()
        stream = cuda.Stream.from_external(torch.cuda.current_stream(device.index))
        # PyTorch finishes all other work before it captures a graph.
        if borrowed is not None and stream != own and not stream.is_capturing():
            stream.wait_event(own.record(cuda.Event(disable_timing=True)))
            kernels.hold_memory_of(borrowed)
        try:
            with stream, cuda.using_allocator(functools.partial(_allocate, cuda, device.index)):
                yield stream.ptr
        finally:
            own.use()  # leaving a `with` forgets a stream that was chosen in this way


def _allocate(cuda: Any, index: int | None, nbytes: int) -> Any:
    """A bare storage, since a tracer would turn `torch.empty` into a tensor without memory."""
    storage = torch.UntypedStorage(nbytes, device=torch.device("cuda", index))
    return cuda.MemoryPointer(cuda.UnownedMemory(storage.data_ptr(), nbytes, storage, index), 0)


def owning_tensor(array: Array) -> Any:
    """A new array as a tensor that owns its storage, since `record_stream` ignores others."""
    storage = getattr(array.data.mem, "_owner", None)
    if not (
        isinstance(storage, torch.UntypedStorage)
        and storage.nbytes() == array.nbytes
        and array.flags.c_contiguous
    ):
        return tensor_of(array).clone()
    dtype = getattr(torch, array.dtype.name)
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, 0, array.shape)
