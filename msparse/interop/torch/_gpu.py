"""Working on a GPU as PyTorch's own operators do: on its current stream, and in its memory."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from msparse._base.arrays import Array
from msparse._base.devices import CPU, Device, gpu
from msparse._core.backends import kernels_for, working_on
from msparse._exchange.torch_tensors import load_torch, tensor_of

torch: Any = load_torch()
_NO_STREAM = contextlib.nullcontext()


def device_of_tensor(tensor: Any) -> Device:
    return gpu(tensor.get_device()) if tensor.is_cuda else CPU


def as_pytorch(
    device: Device, borrows: bool = False
) -> contextlib.AbstractContextManager[int | None]:
    """A scope for launches and new arrays, which gives the handle of the stream, if there is one.

    If it `borrows` an msparse tensor, it first waits for CuPy's stream, which may be writing that.
    """
    return _NO_STREAM if device is CPU else _on_gpu(device, borrows)


@contextlib.contextmanager
def _on_gpu(device: Device, borrows: bool) -> Iterator[int]:
    cuda = kernels_for(device).xp.cuda
    with working_on(device):
        own = cuda.get_current_stream()
        stream = cuda.Stream.from_external(torch.cuda.current_stream(device.index))
        # A graph cannot wait for other work, and PyTorch finishes all of it before a capture.
        if borrows and stream != own and not stream.is_capturing():
            stream.wait_event(own.record(cuda.Event(disable_timing=True)))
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
    """A new array as a tensor that, if it can, owns its storage. `record_stream` ignores others."""
    storage = getattr(array.data.mem, "_owner", None)
    if not (
        isinstance(storage, torch.UntypedStorage)
        and storage.nbytes() == array.nbytes
        and array.flags.c_contiguous
    ):
        return tensor_of(array)
    dtype = getattr(torch, array.dtype.name)
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, 0, array.shape)
