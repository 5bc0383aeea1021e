"""New dense tensors, and the defaults that they follow."""

import pickle

import numpy as np
import pytest
from support import DTYPES, assert_dense, dense

import msparse as ms


@pytest.fixture
def restored_defaults():
    yield
    ms.set_default_dtype(ms.float32)
    ms.set_device("cpu")


def test_tensor_copies_but_as_tensor_and_from_numpy_share():
    array = np.arange(5)
    copy, shared = ms.tensor(array), [ms.from_numpy(array), ms.as_tensor(array)]
    array[2] = 100
    assert_dense(copy, np.arange(5))
    for tensor in shared:
        assert_dense(tensor, array)


def test_tensor_leaves_the_history_behind(device):
    leaf = ms.tensor([1.0], device=device, requires_grad=True)
    assert leaf.requires_grad
    assert (ms.tensor(leaf).requires_grad, ms.tensor(leaf).device) == (False, leaf.device)
    assert ms.as_tensor(leaf) is leaf


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_constants(device, dtype, shape):
    options = {"dtype": dtype, "device": device, "layout": ms.strided}
    like = ms.empty(shape, **options)
    assert (like.shape, like.dtype) == (shape, dtype)
    for value, made in (
        (0, [ms.zeros(shape, **options), ms.zeros_like(like)]),
        (1, [ms.ones(size=list(shape), **options), ms.ones_like(like)]),
        (2.5, [ms.full(shape, 2.5, **options), ms.full_like(like, 2.5)]),
    ):
        for tensor in made:
            assert_dense(tensor, np.full(shape, value).astype(dtype))
            assert tensor.device == like.device


def test_ranges_and_identities(device):
    assert_dense(ms.arange(4, device=device), [0, 1, 2, 3])
    assert_dense(ms.arange(end=dense(2, device), device=device), [0, 1])
    assert_dense(ms.arange(1.0, 2, 0.25, device=device), [1, 1.25, 1.5, 1.75], "f4")
    assert_dense(ms.arange(3, 3, device=device), [], "i8")
    assert_dense(ms.linspace(0, 5, 6, device=device), np.arange(6), "f4")
    assert_dense(ms.linspace(0, 99, device=device), np.arange(100), "f4")
    assert_dense(ms.linspace(0, 1j, 3, device=device), [0, 0.5j, 1j], "c8")
    assert_dense(ms.linspace(-3, 4, 5, dtype="i8", device=device), [-3, -1, 0, 2, 4])
    assert_dense(ms.logspace(-10, 10, 5, 10, device=device), [1e-10, 1e-5, 1, 1e5, 1e10], "f4")
    assert ms.logspace(0, 1, device=device).shape == (100,)
    assert_dense(ms.eye(3, device=device), np.eye(3), "f4")
    assert_dense(ms.eye(2, 3, dtype=bool, device=device), np.eye(2, 3), bool)


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [
        ((0, 2**62 + 1, 2**62), "int64"),
        ((2**63 - 3, 2**63), "int64"),
        ((-(2**63), 2**63, 2**63), "int64"),
        ((2**64 - 1, 2**64 - 4, -1), "uint64"),
        ((255, -1, -51), "uint8"),
        ((-100, 101, 200), "int8"),
    ],
)
def test_integer_ranges_are_exact_at_the_limits(device, bounds, dtype):
    assert_dense(ms.arange(*bounds, dtype=dtype, device=device), list(range(*bounds)), dtype)


def test_out_gives_the_dtype_and_the_device(device):
    out = ms.empty(0, dtype=ms.float64, device=device)
    assert ms.full((2,), 0.1, out=out) is out
    assert_dense(out, [0.1, 0.1])
    with pytest.raises(TypeError, match="out has dtype"):
        ms.ones(2, out=out, dtype=ms.float32)
    with pytest.raises(ValueError, match="out has shape"):
        ms.ones(3, out=out)
    assert_dense(out, [0.1, 0.1])
    assert ms.ones(2, out=out, requires_grad=True).requires_grad


def test_memory_formats(device):
    image = ms.ones(2, 3, 4, 5, dtype=ms.int8, device=device)
    last = ms.zeros_like(image, memory_format=ms.channels_last)
    assert (last.shape, last.strides) == (image.shape, (60, 1, 15, 3))
    assert ms.empty_like(last).strides == last.strides
    assert ms.ones_like(last, memory_format=ms.contiguous_format).strides == (60, 20, 5, 1)


@pytest.mark.usefixtures("restored_defaults")
def test_the_default_dtype():
    ms.set_default_dtype(ms.float64)
    made = [ms.tensor(0.1), ms.zeros(1), ms.arange(0.5), ms.rand(1), ms.full((1,), 0.1)]
    assert {tensor.dtype for tensor in made} == {ms.float64}
    assert ms.tensor(1j).dtype == ms.complex128
    for name, dtype in ((ms.HalfTensor, "f2"), ("torch.DoubleTensor", "f8"), ("FloatTensor", "f4")):
        ms.set_default_tensor_type(name)
        assert ms.get_default_dtype() == dtype


@pytest.mark.usefixtures("restored_defaults", "gpu")
def test_a_tensor_type_names_a_device(device):
    ms.set_default_tensor_type("torch.cuda.DoubleTensor")
    assert (ms.ones(1).device.type, ms.ones(1).dtype) == ("cuda", ms.float64)
    ms.set_default_tensor_type(ms.FloatTensor)
    assert ms.ones(1).device == "cpu"


def test_pinning_needs_a_gpu(device):
    if not ms.cuda_is_available():
        with pytest.raises(RuntimeError, match="GPU"):
            ms.empty(2, pin_memory=True)
        return
    assert_dense(ms.tensor([1, 2], pin_memory=True), [1, 2])
    assert_dense(ms.ones(0, pin_memory=True), [], "f4")
    with pytest.raises(ValueError, match="on the CPU"):
        ms.ones(2, device="cuda", pin_memory=True)


def test_constants_pickle_by_their_public_names():
    for token in (ms.strided, ms.channels_last, ms.FloatTensor):
        assert pickle.loads(pickle.dumps(token)) is token
        assert b"_dense" not in pickle.dumps(token)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.zeros(), TypeError, "size"),
        (lambda: ms.zeros(2, size=(2,)), TypeError, "once"),
        (lambda: ms.zeros(2, -1), ValueError, "negative"),
        (lambda: ms.zeros(2.0), TypeError, "integer"),
        (lambda: ms.zeros(2, layout="sparse"), ValueError, "strided"),
        (lambda: ms.zeros(2, dtype=int, requires_grad=True), RuntimeError, "floats"),
        (lambda: ms.zeros(2, out=[0, 0]), TypeError, "Tensor"),
        (lambda: ms.full((1,), 300, dtype="u1"), ValueError, "fit"),
        (lambda: ms.full((1,), 1j, dtype="f4"), TypeError, "complex"),
        (lambda: ms.full((1,), [1]), TypeError, "number"),
        (lambda: ms.ones_like([1], memory_format=ms.channels_last), ValueError, "4 axes"),
        (lambda: ms.ones_like([1], memory_format="C"), TypeError, "memory format"),
        (lambda: ms.arange(), TypeError, "end"),
        (lambda: ms.arange(0, 1, 0), ValueError, "step"),
        (lambda: ms.arange(2, 1), ValueError, "step"),
        (lambda: ms.arange(np.inf), ValueError, "finite"),
        (lambda: ms.arange(0, 1, 1e-300), ValueError, "more than"),
        (lambda: ms.arange(0, 2, 0.5, dtype=int), ValueError, "whole"),
        (lambda: ms.arange(300, dtype="u1"), ValueError, "fit"),
        (lambda: ms.logspace(0, 3, dtype="u1"), ValueError, "fit"),
        (lambda: ms.linspace(0, 1, -1), ValueError, "steps"),
        (lambda: ms.arange(10**15), MemoryError, "bytes"),
        (lambda: ms.eye(10**8), MemoryError, "bytes"),
        (lambda: ms.from_numpy([1]), TypeError, "NumPy"),
        (lambda: ms.set_default_dtype(ms.int32), TypeError, "float"),
        (lambda: ms.set_default_tensor_type("torch.IntTensor"), ValueError, "FloatTensor"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
