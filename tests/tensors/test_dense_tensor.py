"""The dense tensor, its initializers, dtypes and devices."""

import operator

import numpy as np
import pytest
from support import DTYPES, SAMPLE, assert_dense, dense

import msparse as ms
from msparse.initializer import Constant, Normal, One, Uniform, Zero


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1, 0], "int64"),
        ([[1.5], [2]], "float32"),
        ((1, 2.5), "float32"),
        ([True, False], "bool"),
        ([True, 2], "int64"),
        ([1, 2j], "complex64"),
        ([2**63 + 1, 1], "uint64"),
        ([], "float32"),
        ([[], []], "float32"),
        (range(3), "int64"),
        (3, "int64"),
        (0.5, "float32"),
        (np.float64(0.1), "float64"),
        ([np.ones(2), np.ones(2)], "float64"),
        ([np.ones(2, ">f4")], "float32"),
    ],
)
def test_python_data_takes_the_default_dtype(device, data, dtype):
    assert_dense(ms.Tensor(data, device=device), data, dtype)


@pytest.mark.parametrize("name", DTYPES)
def test_an_array_keeps_its_dtype_and_has_its_properties(device, name):
    array = abs(SAMPLE).astype(name)
    tensor = ms.Tensor(array, device=device)
    assert_dense(tensor, array)
    for attribute in ("shape", "dtype", "itemsize", "nbytes", "ndim", "size", "strides"):
        assert getattr(tensor, attribute) == getattr(array, attribute)
    assert (tensor.numel(), len(tensor), tensor.tolist()) == (12, 3, array.tolist())
    assert isinstance(getattr(ms, name), np.dtype)
    for dtype in (getattr(ms, name), name, array.dtype.type):
        assert_dense(ms.Tensor([1, 0], dtype, device=device), [1, 0], name)


def test_a_list_goes_straight_to_the_dtype_asked_for(device):
    assert_dense(ms.Tensor([0.1, 2**24 + 1], ms.float64, device=device), [0.1, 2**24 + 1])
    assert_dense(ms.Tensor([2**64 - 1, 1], ms.uint64, device=device), [2**64 - 1, 1], "uint64")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "data"),
        ({"input_data": [1], "shape": (1,)}, TypeError, "data"),
        ({"shape": (1,)}, TypeError, "init"),
        ({"shape": (1,), "init": One}, TypeError, "initializer"),
        ({"input_data": [[1], [2, 3]]}, ValueError, "rectangular"),
        ({"input_data": ["1"]}, TypeError, "numbers"),
        ({"input_data": [1, None]}, TypeError, "numbers"),
        ({"input_data": np.ma.array([1], mask=[True])}, TypeError, "masked"),
        ({"input_data": [300], "dtype": "uint8"}, ValueError, "uint8"),
        ({"input_data": [np.nan], "dtype": "int32"}, ValueError, "int32"),
        ({"input_data": [2**64]}, ValueError, "fit"),
        ({"input_data": [1j], "dtype": "float32"}, TypeError, "complex"),
        ({"input_data": [1], "dtype": "U1"}, TypeError, "dtype"),
        ({"shape": (-1,), "init": One()}, ValueError, "negative"),
        ({"shape": {3, 2}, "init": One()}, TypeError, "integer"),
        ({"shape": (1.0,), "init": One()}, TypeError, "integer"),
        ({"shape": 1, "init": Normal(-1)}, ValueError, "sigma"),
        ({"shape": 1, "init": Normal(), "dtype": "int32"}, TypeError, "float"),
        ({"shape": 1, "init": Constant("1")}, TypeError, "number"),
        ({"shape": 1, "init": Constant(300), "dtype": "uint8"}, ValueError, "uint8"),
        ({"input_data": [1], "device": "tpu"}, ValueError, "tpu"),
        ({"input_data": [1], "device": "cuda:9999"}, (RuntimeError, ValueError), "GPU"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ms.Tensor(**arguments)


@pytest.mark.parametrize("shape", [(2, 3), [2, 3], 4, (), (0, 2), np.array([2, 1]), np.array(2)])
def test_constant_initializers(device, shape):
    for init, value in ((One(), 1), (Zero(), 0), (Constant(0.1), 0.1)):
        assert_dense(ms.Tensor(shape=shape, init=init, device=device), np.full(shape, value, "f4"))
        made = ms.Tensor(shape=shape, dtype=ms.float64, init=init, device=device)
        assert_dense(made, np.full(shape, value, "f8"))


@pytest.mark.large
def test_random_initializers_have_their_distribution(device):
    def draw(init):
        return ms.Tensor(shape=40_000, init=init, device=device).asnumpy()

    normal, uniform = draw(Normal(sigma=2, mean=5)), draw(Uniform(3))
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.1)
    assert (uniform.min(), uniform.max()) == pytest.approx((-3, 3), abs=0.1)
    assert draw(Normal()).std() == pytest.approx(0.01, rel=0.1)
    assert (draw(Normal()) != draw(Normal())).any()


def test_ones_and_zeros(device):
    assert_dense(ms.ones(2, 3, device=device), np.ones((2, 3), "float32"))
    assert_dense(ms.zeros([2, 0], dtype=ms.int8, device=device), np.zeros((2, 0), "int8"))
    like = dense(SAMPLE, device, "int16")
    assert_dense(ms.ops.ones_like(like), np.ones((3, 4), "int16"))
    assert_dense(ms.ops.zeros_like(like, dtype=ms.bool), np.zeros((3, 4), bool))
    assert_dense(ms.ops.ones_like(dense(2.0, device)), 1.0)
    assert ms.ops.ones_like(like).device == like.device


def test_casts(device):
    tensor = dense([1.5, -2.5], device)
    assert_dense(tensor.astype("int32"), [1, -2], "int32")
    assert_dense(tensor.to(ms.float16), [1.5, -2.5], "float16")
    assert tensor.to(device) is tensor.to(ms.float64) is tensor


@pytest.mark.parametrize("name", ["f4", "single", "double", "half", "<i4", "?"])
def test_to_takes_any_name_of_a_dtype(device, name):
    assert_dense(dense([1.0], device).to(name), [1], name)


def test_indexing_reads_and_writes(device):
    tensor, expected = dense(SAMPLE, device), SAMPLE.copy()
    tensor[1, ::2] = expected[1, ::2] = [0.1, 8]
    assert_dense(tensor[1:, -2], expected[1:, -2])
    assert_dense(tensor[1, 0], 0.1)
    assert [row.tolist() for row in tensor] == expected.tolist()
    with pytest.raises(IndexError):
        tensor[3]


@pytest.mark.parametrize(
    ("dtype", "value", "error"), [("uint8", 300, ValueError), ("float32", 1j, TypeError)]
)
def test_a_number_that_does_not_fit_is_not_written(device, dtype, value, error):
    tensor = dense([1], device, dtype)
    with pytest.raises(error, match=dtype):
        tensor[0] = value
    assert_dense(tensor, [1], dtype)


def test_a_wide_integer_is_written_exactly(device):
    tensor = dense([0], device, "uint64")
    tensor[0] = 2**62 + 1
    assert tensor.item() == 2**62 + 1


def test_one_element_is_a_number(device):
    three = dense(3, device)
    assert (three.item(), int(three), float(three), complex(three), bool(three)) == (3, 3, 3, 3, 1)
    assert operator.index(three) == 3
    with pytest.raises(ValueError, match="one element"):
        bool(dense([1, 2], device))
    with pytest.raises(TypeError, match="integer"):
        operator.index(dense(3.0, device))


def test_device_names():
    assert ms.device("gpu:1") == ms.device("cuda", 1) == "cuda:1"
    assert (ms.device("gpu:1").type, ms.device("gpu:1").index) == ("cuda", 1)
    assert (str(ms.device("gpu")), repr(ms.ones(1).device)) == ("cuda", "device('cpu')")
    assert len({ms.device("cpu"), ms.device(ms.device("cpu")), ms.device("cuda")}) == 2
    with pytest.raises(ValueError, match="cuda:-1"):
        ms.device("cuda", -1)
    with pytest.raises(TypeError, match="name"):
        ms.device(1.5)
    with pytest.raises(ValueError, match="tpu"):
        ms.ones(1).to("tpu")
