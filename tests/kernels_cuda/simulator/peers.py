"""For the benchmark's workers: SciPy in place of cuSPARSE, and PyTorch on the CPU."""

import contextlib
import os
import sys
from types import SimpleNamespace

import cupy
import cupyx
import numpy as np
import scipy.sparse as sp

import benchmarks.cuda.timer
from simulator.values import on_host

_FAULT = os.environ.get("PEER_FAULT")


def _spmv(a, x, y):
    on_host(y)[:] = a.get() @ on_host(x)
    return y


def _spmm(a, b, c, transb):
    assert b.flags.f_contiguous
    assert c.flags.f_contiguous
    on_host(c)[:] = a.get() @ on_host(b.T if transb else b)
    on_host(c)[-1, -1] += _FAULT == "wrong mm"
    return c


def _spgemm(a, b):
    if _FAULT == "no memory":
        raise cupy.cuda.memory.OutOfMemoryError(1, 0)
    return type(a)(sp.csr_matrix(a.get() @ b.get()).sorted_indices())


cupyx.cusparse = sys.modules["cupyx.cusparse"] = SimpleNamespace(
    spmv=_spmv, spmm=_spmm, spgemm=_spgemm, MatDescriptor=SimpleNamespace(create=object)
)
benchmarks.cuda.timer.COPY_BYTES = 1 << 12
with contextlib.suppress(ImportError):
    import benchmarks.cuda.torch

    benchmarks.cuda.torch.DEVICE = "cpu"
    cupy.from_dlpack = lambda tensor: cupy.asarray(np.from_dlpack(tensor))
