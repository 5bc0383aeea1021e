"""Pointwise operations: operands, operators, in-place forms and errors."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_dense

import msparse as ms
from msparse._dense.pointwise import evaluation

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor"]


@pytest.fixture
def tensor(device):
    return lambda data, dtype=None: ms.Tensor(data, dtype, device=device)


def assert_is(found, values, dtype):
    assert type(found) is ms.Tensor
    assert_array_equal(found.asnumpy(), np.array(values, dtype), strict=True)


def test_comparing_two_tensors(tensor):
    a, b = tensor([[1, 3, 96], [98, 99, 7]]), tensor([[1, 101, -1], [-3, 99, 102]])
    assert_is(ms.eq(a, b), [[1, 0, 0], [0, 1, 0]], bool)
    assert_is(ms.maximum(a, b), [[1, 101, 96], [98, 99, 102]], "int64")
    assert_is(ms.minimum(a, b), [[1, 3, -1], [-3, 99, 7]], "int64")
    assert_is(ms.add(tensor(1), tensor(2), alpha=3), 7, "int64")
    assert (96 in a, 95 in a) == (True, False)


def test_equal_and_allclose(tensor):
    x = tensor([1.0, 1.0])
    assert [x.equal(other) for other in (x, [1, 1], [1, 2], [1], 1)] == [True] * 2 + [False] * 3
    assert x.allclose(1.000001) is True
    assert not x.allclose(1.01)
    assert x.allclose(1.01, atol=0.1)
    nan = tensor([np.nan])
    assert not nan.equal(nan)
    assert not nan.allclose(nan)
    assert nan.allclose(nan, equal_nan=True)


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE)
def test_operators_in_all_forms(name, tensor):
    x, y = np.array([[7, 2], [5, 3]]), np.array([2, 3])
    if name in ARITHMETIC:
        x, y = x * 1.0, y * 1.0
    function, augmented = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    assert_allclose(function(tensor(x), tensor(y)).asnumpy(), function(x, y), strict=True)
    assert_allclose(function(y.tolist(), tensor(x)).asnumpy(), function(y, x), strict=True)
    for other, oracle in [(tensor(y), y), (tensor(x), x), (3, 3)]:
        target = tensor(x)
        alias = target.detach()
        assert augmented(target, other) is target
        assert_allclose(alias.asnumpy(), function(x, oracle))


def test_unary_operators(tensor):
    x = tensor([-1, 2])
    assert [each.tolist() for each in (+x, -x, abs(x), ~x)] == [[-1, 2], [1, -2], [1, 2], [0, -3]]
    assert_is(~(x > 0), [1, 0], bool)


def test_numpy_on_the_left_gives_tensors_and_its_functions_still_work():
    x = ms.Tensor([1.0, 2.0])
    assert_is(np.array([1, 2]) + x, [2, 4], "float32")
    assert_is(np.array([2, 1]) < x, [0, 1], bool)
    assert_allclose(np.exp(x), np.exp([1, 2]), rtol=1e-6)
    assert_array_equal(x, [1, 2])


def test_numpy_scalars_count_as_numbers(tensor):
    assert_is(np.float64(2) * tensor([1.0]), [2], "float32")
    assert_is(np.float64(2) > tensor([1.0]), [1], bool)
    assert_is(tensor([1], "int8") + np.int64(2), [3], "int8")


def test_lists_do_not_pass_through_float32(tensor):
    assert_is(tensor([0.0], "float64") + [0.1], [0.1], "float64")  # noqa: RUF005


def test_numbers_alone_keep_the_dtype(tensor):
    assert_is(ms.addcdiv(tensor([1.0]), 1.0, 2.0), [1.5], "float32")
    assert_is(ms.add(tensor([0], "int8"), 100, alpha=3), [44], "int8")
    assert_is(ms.add(1, 2), 3, "int64")
    assert_is(tensor([1], "int16") + 65537, [2], "int16")
    assert_is(tensor([1], "int32") * 65537, [65537], "int32")
    assert_is(ms.addcmul(tensor([1]), tensor([2]), tensor([3]), value=-2), [-11], "int64")


def test_tensors_hash_by_identity_and_differ_from_other_objects(tensor):
    x, y = tensor([1, 2]), tensor([1, 2])
    assert {x: "x", y: "y"}[y] == "y"
    assert (x == "text", x != "text") == (False, True)


def test_integers_compare_exactly(tensor):
    small = tensor([1, 200], "uint8")
    assert_is(small < 300, [1, 1], bool)
    assert_is(small > -1, [1, 1], bool)
    assert_is(small == 456, [0, 0], bool)
    assert_is(small < tensor(300), [1, 1], bool)
    assert_is(tensor([2**62 + 1]) > tensor([2**62], "uint64"), [1], bool)
    assert_is(small + 300, [45, 244], "uint8")


def test_floor_division_is_exact(tensor):
    x = tensor([1.0, -1.0], "float64")
    assert_is(x // 0.1, [1 // 0.1, -1 // 0.1], "float64")
    assert_is(x % 0.1, [1 % 0.1, -1 % 0.1], "float64")


def test_sigmoid_is_accurate_at_both_ends(tensor):
    found = tensor([-1e4, -80, 0, 1e4]).sigmoid().asnumpy()
    assert_allclose(found, [0, np.exp(-80), 0.5, 1], rtol=1e-6)


@pytest.mark.parametrize("name", ["ceil", "floor", "round", "abs", "relu"])
def test_results_have_their_own_memory(name, tensor):
    x = tensor([1, 2])
    getattr(x, name)().add_(1)
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("initial", "dtype"), [([0, 0], "float32"), ([0, 0], "float64"), ([], "float32")]
)
def test_out(initial, dtype, tensor):
    out = tensor(initial, dtype)
    assert ms.add(tensor([1.0, 2.0]), 1, alpha=2, out=out) is out
    assert_is(out, [3, 4], dtype)


def test_in_place_methods(tensor):
    x, y = tensor([1.0, -2.0]), tensor([2.0, 4.0], "float64")
    assert x.add_(y, alpha=2).sub_(1).mul_(y).div_(2).pow_(2) is x
    assert_is(x, [16, 100], "float32")
    x.sqrt_().addcmul_(y, y, value=-1).addcdiv_(y, 2).clamp_(max=0.5).neg_().relu_()
    assert_is(x, [0, 4], "float32")


def test_overlapping_operands_are_read_before_the_write():
    array = np.arange(6.0)
    ms.from_numpy(array[1:]).add_(array[:-1], alpha=2)
    assert array.tolist() == [0, 1, 4, 7, 10, 13]


@pytest.mark.parametrize(
    "write", [lambda y: y.add_(1), lambda y: y.mul_([2.0]), lambda y: ms.exp(y, out=y)]
)
def test_backward_notices_writes(write, tensor):
    x, y = tensor([1.0]).requires_grad_(), tensor([2.0])
    product = x * y
    write(y)
    with pytest.raises(RuntimeError, match="changed in place"):
        product.backward()


def test_a_leaf_changes_only_under_no_grad(tensor):
    x = tensor([1.0]).requires_grad_()
    with pytest.raises(RuntimeError, match="leaf"):
        x -= 1
    with ms.no_grad():
        x -= 1
    assert (x.tolist(), x.is_leaf, x.requires_grad) == ([0], True, True)


def test_sparse_operands_add_in_place(tensor):
    x, sparse = tensor([[1.0, 1.0]]), tensor([[0.0, 2.0]]).to_csr()
    x += sparse
    assert x.tolist() == [[1, 3]]
    x -= sparse
    assert x.add_(sparse, alpha=3).sub_(sparse, alpha=0.5).tolist() == [[1, 6]]
    assert x.__mul__(sparse) is NotImplemented


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + (x * [[1], [2]]).reshape(4), ValueError, r"shapes \(2,\) and \(4,\)"),
        (lambda x: x.add_([1, 2, 3]), ValueError, "cannot broadcast"),
        (lambda x: x.add_([[1], [2]]), ValueError, r"gives shape \(2, 2\)"),
        (lambda x: x.div_(2), TypeError, "gives float32"),
        (lambda x: x.floor_divide_([1, 0]), ValueError, "division by zero"),
        (lambda x: x % 0, ValueError, "division by zero"),
        (lambda x: x.fmod(0), ValueError, "division by zero"),
        (lambda x: x.pow_(-1), ValueError, "negative"),
        (lambda x: x + 2**70, ValueError, "does not fit in int64"),
        (lambda x: x.astype("int8").clamp(max=300), ValueError, "does not fit in int8"),
        (lambda x: x.add_(x, alpha=0.5), TypeError, "alpha=0.5"),
        (lambda x: x.add(x, alpha=x), TypeError, "alpha must be a number"),
        (lambda x: x.add("text"), TypeError, "not str"),
        (lambda x: x + None, TypeError, "unsupported operand"),
        (lambda x: x.addcdiv(x, x), TypeError, "addcdiv is not defined for int64"),
        (lambda x: -(x > 0), TypeError, "neg is not defined for bool"),
        (lambda x: x * 1j < 0, TypeError, "lt is not defined for complex64"),
        (lambda x: x & 1.0, TypeError, "& is not defined for float32"),
        (lambda x: x.div(x, rounding_mode="up"), ValueError, "rounding_mode"),
        (lambda x: x.clamp(), ValueError, "min, max or both"),
        (lambda x: ms.where(x, x, x), TypeError, "dtype bool"),
        (lambda x: ms.where(x > 0, x), TypeError, "both input and other"),
        (lambda x: ms.exp(x, out=x), TypeError, "cannot hold"),
        (lambda x: x.allclose(x, rtol=-1), ValueError, "at least 0"),
    ],
)
def test_bad_input_changes_nothing(call, error, message, tensor):
    x = tensor([4, 6])
    with pytest.raises(error, match=message):
        call(x)
    assert x.tolist() == [4, 6]


def test_mixed_devices_are_refused(gpu):
    with pytest.raises(ValueError, match="move it"):
        ms.Tensor([1.0], device=gpu) + ms.Tensor([1.0])


def test_a_huge_broadcast_is_refused():
    column, row = (np.broadcast_to(1.0, shape) for shape in [(10**7, 1), (10**7,)])
    with pytest.raises(MemoryError, match="bytes"):
        ms.from_numpy(column) + ms.from_numpy(row)
    with pytest.raises(MemoryError, match="bytes"):
        ms.where(True, column, row)


@pytest.mark.parametrize("integers", ["bool", "uint8", "int64", "uint64"])
def test_integers_beside_floats_take_the_float_dtype(device, integers):
    counts = ms.tensor([1, 0], integers, device)
    for half in (0.5, np.float16(0.5), np.float64(0.5)):
        assert_dense(counts * half, [0.5, 0], "float32")
    assert_dense(counts / 2, [0.5, 0], "float32")
    for floats in ("float16", "float32", "float64", "complex128"):
        assert_dense(ms.tensor([0.5, 2], floats, device) - counts, [-0.5, 2], floats)


def test_clamping_a_number_keeps_the_dtype_of_the_bound(tensor):
    assert_is(ms.clamp(0.5, 1, tensor([3, 0.25])), [1, 0.25], "float32")
    assert_is(ms.clamp(2, 1, tensor([3, 0], "int32")), [2, 0], "int32")


OF_TWO_OPERANDS = {
    "mul": ms.mul,
    "div": ms.div,
    "pow": ms.pow,
    "lt": ms.lt,
    "remainder": ms.remainder,
    "floor_divide": ms.floor_divide,
    "trunc": lambda a, b: ms.div(a, b, rounding_mode="trunc"),
    "alpha": lambda a, b: ms.add(a, b, alpha=100),
    "float alpha": lambda a, b: ms.sub(a, b, alpha=0.5),
    "addcmul": lambda a, b: ms.addcmul(a, b, 100),
    "addcdiv": lambda a, b: ms.addcdiv(a, b, 3, value=2),
    "addcdiv by": lambda a, b: ms.addcdiv(a, 3, b),
    "clamp": lambda a, b: ms.clamp(a, 1, b),
    "where": lambda a, b: ms.where(np.array([True, False, True]), a, b),
    "in place": lambda a, b: ms.clone(a).mul_(b),
}


@pytest.mark.parametrize("name", OF_TWO_OPERANDS)
def test_one_numpy_call_gives_what_the_general_route_does(name, monkeypatch):
    dtypes = ["bool", "uint8", "int8", "int32", "uint64", "float16", "float32", "float64"]
    arrays = [np.array(data).astype(it) for it in dtypes for data in ([3.3, 1, 100.1], 7.7)]
    operands = [*map(ms.from_numpy, arrays), 2, -3, 300, 2**24 + 1, 0.1]

    def outcome(a, b):
        try:
            result = OF_TWO_OPERANDS[name](a, b)
        except (TypeError, ValueError) as error:
            return repr(error)
        return result.dtype, repr(result.tolist())

    pairs = list(itertools.product(operands, repeat=2))
    found = [outcome(*pair) for pair in pairs]
    monkeypatch.setattr(evaluation, "_plain_call", lambda *_, **__: None)
    assert [pair for pair, it in zip(pairs, found, strict=True) if outcome(*pair) != it] == []
