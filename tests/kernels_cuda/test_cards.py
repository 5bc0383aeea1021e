"""GPUs that are too old, and GPUs that are not in use."""

import importlib

import pytest
from support import SAMPLE, assert_dense, sparse

import msparse as ms


@pytest.fixture
def runtime(simulator):
    return importlib.import_module("msparse.kernels_cuda.runtime")


@pytest.mark.parametrize(("major", "minor"), [(6, 1), (7, 0), (7, 5)])
def test_the_oldest_card(major, minor, runtime, monkeypatch, request):
    cards = [{"name": b"Card", "major": major, "minor": minor}, {"major": 9, "minor": 0}]
    monkeypatch.setattr(runtime.cupy.cuda.runtime, "getDeviceProperties", cards.__getitem__)
    runtime.require_supported.cache_clear()
    request.addfinalizer(runtime.require_supported.cache_clear)
    assert ms.cuda_is_available() == (minor == 5)
    assert ms.ones(1).to("cuda:1").tolist() == [1]
    if minor != 5:
        with pytest.raises(RuntimeError, match=rf"Card, has .* {major}\.{minor}, .* 7\.5 or later"):
            ms.ones(1).to("cuda")


def test_a_gpu_that_is_not_used_gets_no_context(runtime, monkeypatch, request):
    def set_device(index):
        contexts.add(index)
        real(index)

    def state(index):
        return runtime.driver.CUresult.CUDA_SUCCESS, 0, index in contexts

    real, contexts = runtime.cupy.cuda.runtime.setDevice, set()
    request.addfinalizer(lambda: real(0))
    monkeypatch.setattr(runtime.cupy.cuda.runtime, "setDevice", set_device)
    monkeypatch.setattr(runtime.driver, "cuDevicePrimaryCtxGetState", state)
    monkeypatch.setattr(runtime, "_with_context", set())
    monkeypatch.setattr(runtime, "_thread", runtime._Thread())

    assert ms.cuda_is_available()
    assert_dense(sparse(SAMPLE, "csr", "cuda:1").sum(1, keepdims=False), SAMPLE.sum(1))
    ms.synchronize()
    ms.synchronize("cuda:1")
    assert (contexts, runtime.current_device()) == ({1}, 1)
    assert ms.ones(1, device="cuda").device == "cuda:0"
    real(0)
    ms.ones(1, device="cuda:1")
    assert runtime.current_device() == 0
