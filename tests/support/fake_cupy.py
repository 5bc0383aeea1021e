"""As much of CuPy as the benchmark uses, on the CPU. Its test puts this file in CuPy's place."""

import os
import sys
from time import perf_counter
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp

import benchmarks.cuda

benchmarks.cuda.DEVICE = "cpu"
FAULT = os.environ.get("FAKE_CUPY_FAULT")

__version__ = "0.fake"
ndarray = type("ndarray", (), {})  # msparse must not take NumPy's arrays for CuPy's
asarray, asnumpy, from_dlpack = np.asarray, np.asarray, np.from_dlpack
empty, empty_like, full, copyto = np.empty, np.empty_like, np.full, np.copyto


def arange(stop, dtype):
    return np.arange(min(stop, 1000), dtype=dtype)


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


class OutOfMemoryError(MemoryError):
    pass


class Event:
    def record(self):
        self.recorded = perf_counter()

    def synchronize(self):
        self.reached = self.recorded


class CSR(sp.csr_matrix):
    def get(self):
        return sp.csr_matrix(self)


def spmv(a, x, y):
    y[:] = a @ x
    return y


def spmm(a, b, c, transb):
    assert b.flags.f_contiguous
    assert c.flags.f_contiguous
    c[:] = a @ (b.T if transb else b)
    if FAULT == "wrong mm":
        c[-1, -1] += 1
    return c


def spgemm(a, b):
    if FAULT == "no memory":
        raise OutOfMemoryError("Out of memory allocating 1 byte")
    return CSR((a @ b).sorted_indices())


cuda = SimpleNamespace(
    Event=Event,
    get_elapsed_time=lambda start, end: 1000 * (end.reached - start.reached),
    runtime=SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceProperties=lambda index: {"name": b"Fake card", "l2CacheSize": 50 << 20},
        driverGetVersion=lambda: 12080,
    ),
)
sys.modules["cupyx"] = SimpleNamespace(
    cusparse=SimpleNamespace(spmv=spmv, spmm=spmm, spgemm=spgemm)
)
sys.modules["cupyx.scipy.sparse"] = SimpleNamespace(csr_matrix=CSR)
