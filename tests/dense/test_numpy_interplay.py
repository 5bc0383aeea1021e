"""Tensors in NumPy's functions and beside NumPy's arrays."""

import operator

import numpy as np
import pytest
from support import assert_dense, dense

import msparse as ms

MATRIX = np.array([[1.0, 5.0], [4.0, 2.0]], "float32")
BITS = np.array([[1, 5], [4, 2]])
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


@pytest.mark.parametrize("name", [*ARITHMETIC, "and", "or", "xor"])
def test_an_array_is_updated_in_place(name):
    data, update = MATRIX if name in ARITHMETIC else BITS, getattr(operator, f"__i{name}__")
    array = data.copy()
    assert update(array, ms.tensor(data.T)) is array
    np.testing.assert_array_equal(array, update(data.copy(), data.T))


@pytest.mark.parametrize("name", [*ARITHMETIC, *COMPARISONS, "and", "or", "xor"])
def test_an_operator_with_an_array_on_the_left_gives_a_tensor(name):
    data, function = MATRIX if name in ARITHMETIC else BITS, getattr(operator, f"__{name}__")
    result = function(data, ms.tensor(data.T))
    assert isinstance(result, ms.Tensor)
    assert_dense(result, function(data, data.T))


def test_a_numpy_scalar_on_the_left_is_a_number(device):
    assert_dense(np.float64(2) * dense(MATRIX, device), 2 * MATRIX, "float32")
    assert_dense(np.float64(0.5) + dense(1, device, "float32"), 1.5, "float32")
    assert (np.float64(0.1) == dense(0.1, device, "float32")).item()


def test_gradients_flow_past_an_array_on_the_left():
    x = ms.ones(2, 2, requires_grad=True)
    (MATRIX * x).sum().backward()
    assert_dense(x.grad, MATRIX)


@pytest.mark.parametrize(
    "function",
    [
        np.sum, np.std, np.var, np.mean, np.median, np.cumsum, np.sort, np.argsort, np.transpose,
        np.exp, np.isnan, np.linalg.norm, np.shape, np.add.reduce, np.all, np.round,
        lambda x: np.max(x, axis=0),
        lambda x: np.sum(a=x, where=x > 1),
        lambda x: np.add(x, x, where=x > 1, out=np.zeros((2, 2))),
        lambda x: np.add(x, MATRIX),
        lambda x: np.allclose(MATRIX, x),
        lambda x: np.block([[x, MATRIX], [x, x]]),
        lambda x: np.reshape(x, (4, 1), order="F"),
    ],
)  # fmt: skip
def test_numpy_functions_give_their_own_results(function):
    found, expected = function(ms.tensor(MATRIX)), function(MATRIX)
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "check", ["assert_allclose", "assert_array_equal", "assert_equal", "assert_almost_equal"]
)
def test_numpy_testing_takes_tensors(check):
    check, tensor = getattr(np.testing, check), ms.tensor(MATRIX)
    check(tensor, MATRIX)
    check(MATRIX, tensor)
    with pytest.raises(AssertionError):
        check(tensor, MATRIX.T)


def test_a_ufunc_does_not_write_to_a_tensor():
    tensor = ms.tensor(MATRIX)
    for write in (lambda: np.exp(MATRIX, out=tensor), lambda: np.add.at(tensor, 0, 1)):
        with pytest.raises(TypeError, match="asnumpy"):
            write()
    assert_dense(tensor, MATRIX)


def test_numpy_reads_only_the_shape_of_a_gpu_tensor(device):
    tensor = dense(MATRIX, device)
    assert (np.shape(tensor), np.ndim(tensor), np.size(tensor, 0)) == ((2, 2), 2, 2)
    if tensor.device != "cpu":
        for function in (np.sum, np.exp):
            with pytest.raises(ValueError, match="asnumpy"):
                function(tensor)


def test_rmatvec_reads_a_list_in_the_matrix_dtype():
    assert ms.eye(2, dtype=ms.float64).rmatvec([0.1, 0.2]).tolist() == [0.1, 0.2]
