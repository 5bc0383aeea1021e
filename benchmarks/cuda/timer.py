"""Times with CUDA events. Dense operands and results, gigabytes each, stay on the GPU."""

import statistics
from collections.abc import Callable

import cupy
import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import installed_version
from benchmarks.matrices import DENSE_PERIOD, dense_period
from benchmarks.suite.checks import Fingerprint, fingerprint, projection_weights
from benchmarks.suite.timer import Timer

COPY_BYTES = 1 << 30


class CudaTimer(Timer):
    adapters = "benchmarks.cuda"
    shortest_sample = 2e-3

    def seconds_per_call(self, call: Callable[[], object], calls: int = 1) -> float:
        """Every library runs on the default stream, where these events are recorded."""
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        start.synchronize()  # earlier work must not hide the first call's time on the host
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        return cupy.cuda.get_elapsed_time(start, end) / 1000 / calls

    def make_dense_operand(self) -> object:
        period = self.library.dense(dense_period(self.operand, self.matrix.dtype))
        return period[np.arange(self.operand[0]) % DENSE_PERIOD]

    def end_turn(self) -> None:
        self.release()

    def release(self) -> None:
        super().release()
        self.return_unused_memory()

    def return_unused_memory(self) -> None:
        self.library.empty_cache()
        cupy.get_default_memory_pool().free_all_blocks()

    def run_once(self, name: str) -> tuple[float, Fingerprint]:
        """The time is that of a second call: the first compiles, loads code and fills the pool."""
        self.return_unused_memory()
        if self.dense is not None:  # the pool's next block must not hold an earlier, right result
            cupy.full((self.matrix.shape[0], *self.operand[1:]), -1, self.matrix.dtype)
        found = self.fingerprint_of(self.library.export(self.calls[name]()))
        return self.seconds_per_call(self.calls[name]), found

    def fingerprint_of(self, exported: cupy.ndarray | sp.csr_array) -> Fingerprint:
        return device_fingerprint(exported)

    def copy_bandwidth(self) -> float:
        """Bytes a second, read plus written."""
        source = cupy.arange(COPY_BYTES // 4, dtype=np.int32)
        target = cupy.empty_like(source)
        samples = [self.seconds_per_call(lambda: cupy.copyto(target, source), 5) for _ in range(7)]
        return 2 * source.nbytes / statistics.median(samples)

    def describe_gpu(self) -> dict[str, str]:
        runtime = cupy.cuda.runtime
        card = runtime.getDeviceProperties(runtime.getDevice())
        major, minor = divmod(runtime.driverGetVersion() // 10, 100)
        return {
            "GPU": f"{card['name'].decode()}, {card['l2CacheSize'] >> 20} MB of L2 cache",
            "GPU software": f"driver for CUDA {major}.{minor}, cupy {cupy.__version__}, "
            f"numba-cuda {installed_version('numba-cuda')}",
        }


def device_fingerprint(result: cupy.ndarray | sp.csr_array) -> Fingerprint:
    if sp.issparse(result):
        return fingerprint(result)
    if result.ndim == 1:
        return fingerprint(cupy.asnumpy(result))
    weights = cupy.asarray(projection_weights(result.shape[1]))
    return Fingerprint(result.shape, result.dtype, cupy.asnumpy((result * weights).sum(axis=1)))
