"""PyTorch on a simulated GPU, for the tests that take `torch_device`.

PyTorch's own operators run on the processor. But msparse is told that their tensors are on GPU 1,
and a tensor's storage moves into that GPU's memory when msparse first asks where it is.
Tensors that wrap a NumPy array stay on the host.
"""

import contextlib
import sys
from types import SimpleNamespace

import cupy
import numpy as np
import pytest

from simulator.values import on_host

GPU = 1
_DLPACK_HOST, _DLPACK_GPU = (1, 0), (2, GPU)  # a type of device, and its index
_allocate = cupy.cuda.get_allocator()  # the simulator's, whichever is current later


class SimulatedTorch:
    """Stands for the module `torch` where msparse reaches CUDA through it."""

    def __init__(self, torch):
        class UntypedStorage(torch.UntypedStorage):
            def __new__(cls, nbytes, device):
                assert device == torch.device("cuda", GPU)
                return self.moved(super().__new__(cls, nbytes), is_fresh=True)

        self._torch, self.UntypedStorage = torch, UntypedStorage
        self.stream = cupy.cuda.Stream.null  # PyTorch's current one, which a test may set
        self.cuda = SimpleNamespace(
            device=lambda _: contextlib.nullcontext(), current_stream=lambda _: self.stream
        )

    def __getattr__(self, name):
        return getattr(self._torch, name)

    @contextlib.contextmanager
    def _on_own_stream(self):
        with cupy.cuda.Device(GPU):
            previous = cupy.cuda.get_current_stream()
            try:
                yield self.stream.use()
            finally:
                previous.use()

    def moved(self, storage, is_fresh=False):
        storage.is_on_gpu = True
        if storage.nbytes():
            with self._on_own_stream():
                memory = cupy.ndarray(storage.nbytes(), np.uint8, _allocate(storage.nbytes()))
            other = self._torch.from_numpy(on_host(memory)).untyped_storage()
            if not is_fresh:
                other.copy_(storage)
            storage._swap_data_ptr_(other)
        return storage

    def is_on_gpu(self, tensor):
        storage = tensor.untyped_storage()
        if storage.resizable() and not hasattr(storage, "is_on_gpu"):
            self.moved(storage)
        return hasattr(storage, "is_on_gpu")

    def export(self, tensor, **options):
        """As in PyTorch, the consumer's stream waits for the current one."""
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        strides = [stride * dtype.itemsize for stride in tensor.stride()]
        size = tensor.untyped_storage().nbytes() - tensor.storage_offset() * dtype.itemsize
        memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), max(size, 0), tensor, GPU)
        array = cupy.ndarray(tensor.shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)
        with self._on_own_stream():
            return array.__dlpack__(**options)

    def from_dlpack(self, array):
        assert array.device.id == GPU
        array.__dlpack__(stream=self.stream.ptr or cupy.cuda.runtime.streamLegacy)
        tensor = self._torch.from_numpy(on_host(array))
        tensor.untyped_storage().is_on_gpu = True
        return tensor


def _is_asked_by_msparse():
    return sys._getframe(2).f_globals.get("__name__", "").startswith("msparse.")


@pytest.fixture
def simulated_torch(simulator, monkeypatch):
    torch = pytest.importorskip("torch")
    simulated, export = SimulatedTorch(torch), torch.Tensor.__dlpack__
    is_on_gpu = simulated.is_on_gpu
    attributes = {
        "is_cuda": property(lambda it: _is_asked_by_msparse() and is_on_gpu(it)),
        "is_cpu": property(lambda it: not (_is_asked_by_msparse() and is_on_gpu(it))),
        "get_device": lambda it: GPU if _is_asked_by_msparse() and is_on_gpu(it) else -1,
        "__dlpack_device__": lambda it: _DLPACK_GPU if is_on_gpu(it) else _DLPACK_HOST,
        "__dlpack__": lambda it, **given: (simulated.export if is_on_gpu(it) else export)(
            it, **given
        ),
    }
    for name, attribute in attributes.items():
        monkeypatch.setattr(torch.Tensor, name, attribute)
    monkeypatch.setattr("msparse.interop.torch._gpu.torch", simulated)
    monkeypatch.setattr("msparse._exchange.torch_tensors.load_torch", lambda: simulated)
    return simulated
