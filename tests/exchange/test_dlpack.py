"""Dense tensors through DLPack and the CUDA array interface."""

import gc
import operator
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import DTYPES, SAMPLE, assert_dense, dense

import msparse as ms


class OnlyDLPack:
    """An array of some other library."""

    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


def read_only(array):
    array.flags.writeable = False
    return array


NOT_LENT = {
    "read-only": lambda: read_only(np.arange(4.0)),
    "negative stride": lambda: np.arange(4.0)[::-1],
    "not aligned": lambda: np.ones(4, [("byte", "u1"), ("number", "f8")])["number"],
}


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_shares_memory_both_ways(dtype):
    array = np.arange(12).reshape(3, 4).astype(dtype)[:, ::2].T
    for shared in np.from_dlpack(ms.from_numpy(array)), ms.from_dlpack(array).asnumpy():
        assert_array_equal(shared, array, strict=True)
        assert (shared.ctypes.data, shared.strides) == (array.ctypes.data, array.strides)


@pytest.mark.parametrize("take", [ms.from_dlpack, ms.as_tensor])
def test_writes_cross_on_every_device(device, take):
    source = dense(SAMPLE, device)
    alias = take(OnlyDLPack(source.T))
    alias[0, 1] = 7
    assert alias.device == source.device
    assert source[1, 0].item() == 7
    index = source.device.index
    assert source.__dlpack_device__() == ((1, 0) if index is None else (2, index))


def test_tensor_copies(device):
    source = dense(SAMPLE, device)
    copy = ms.tensor(OnlyDLPack(source))
    source.zero_()
    assert_array_equal(copy.asnumpy(), SAMPLE)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3)])
def test_memory_outlives_the_lender(device, shape):
    alias = ms.from_dlpack(ms.ones(shape, device=device))
    gc.collect()
    assert_array_equal(alias.asnumpy(), np.ones(shape, np.float32), strict=True)


@pytest.mark.parametrize("reason", NOT_LENT)
def test_what_a_consumer_would_mishandle_is_copied(reason):
    array = NOT_LENT[reason]()
    exported = np.from_dlpack(ms.from_numpy(array))
    assert_array_equal(exported, array)
    assert not np.shares_memory(exported, array)
    with pytest.raises(BufferError, match=reason):
        np.from_dlpack(ms.from_numpy(array), copy=False)


def test_patterns_and_frozen_values_are_out_of_reach(device):
    A = dense(SAMPLE, device).to_csr().optimize()
    for part in A.indptr, A.indices, A.values:
        ms.from_dlpack(part).fill_(99)
        assert not hasattr(part, "__cuda_array_interface__")
    assert_array_equal(A.to_dense().asnumpy(), SAMPLE)


def test_read_only_memory_stays_so():
    with pytest.raises(ValueError, match="read-only"):
        ms.from_dlpack(NOT_LENT["read-only"]()).zero_()


def test_a_copy_on_the_host_when_asked(device):
    source = dense(SAMPLE, device)
    copy = np.from_dlpack(source, device="cpu", copy=True)
    source.zero_()
    assert_array_equal(copy, SAMPLE)
    with pytest.raises(BufferError, match="cannot export"):
        source.__dlpack__(dl_device=(2, 5))


def test_gradients_are_not_lost_in_silence(device):
    x = ms.ones(2, device=device, requires_grad=True)
    with pytest.raises(BufferError, match="detach"):
        x.__dlpack__()
    assert not hasattr(x, "__cuda_array_interface__")
    assert ms.from_dlpack(x.detach()).tolist() == [1, 1]


def test_bad_producers():
    with pytest.raises(TypeError, match="list does not support DLPack"):
        ms.from_dlpack([1.0])
    elsewhere = OnlyDLPack(SAMPLE)
    elsewhere.__dlpack_device__ = lambda: (8, 0)
    with pytest.raises(ValueError, match="DLPack device 8"):
        ms.from_dlpack(elsewhere)


def test_no_cuda_array_interface_on_the_cpu():
    assert not hasattr(ms.ones(2, device="cpu"), "__cuda_array_interface__")


def test_cuda_array_interface(gpu):
    source = dense(SAMPLE, gpu)

    class OnlyInterface:
        __cuda_array_interface__ = source.T.__cuda_array_interface__

    with sys.modules["cupy"].cuda.Device(source.device.index):
        ms.as_tensor(OnlyInterface())[0, 1] = 7
        assert source[1, 0].item() == 7
        address, _ = OnlyInterface.__cuda_array_interface__["data"]
        OnlyInterface.__cuda_array_interface__["data"] = address, True
        with pytest.raises(ValueError, match="read-only"):
            ms.as_tensor(OnlyInterface()).zero_()


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "matmul", "lt", "eq"])
def test_cupy_leaves_operators_to_the_tensor(gpu, name):
    operation, left, right = getattr(operator, name), np.eye(2) + 1, np.array([[1.0, 2], [4, 2]])
    cupy, tensor = sys.modules["cupy"], dense(right, gpu)
    with cupy.cuda.Device(tensor.device.index):
        for operand in cupy.asarray(left), dense(left, gpu):
            assert_dense(operation(operand, tensor), operation(left, right))
    with pytest.raises(ValueError, match="cpu"):
        operation(left, tensor)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for call in ms.ones(1).to_torch, lambda: ms.from_torch(None):
        with pytest.raises(ImportError, match=r"\[torch\]"):
            call()
