"""Pointwise operations give PyTorch's shapes, dtypes, values and gradients."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support.pytorch_oracle import assert_like_pytorch

REALS = ["uint8", "int8", "int32", "int64", "float32", "float64"]
FLOATS = ["float32", "float64"]
NUMBERS = [*REALS, "complex64", "complex128"]
SPECIAL = np.array([-np.inf, -800, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 800, np.inf, np.nan])

SMOOTH = ["exp", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tan", "tanh", "sigmoid"]
UNARY = {
    **dict.fromkeys([*SMOOTH, "square"], ("bool", *NUMBERS)),
    **dict.fromkeys(["abs", "neg"], NUMBERS),
    **dict.fromkeys(["ceil", "floor", "round", "relu"], REALS),
}
BINARY = {
    **dict.fromkeys(["add", "mul", "eq", "ne"], ("bool", "float16", *REALS)),
    **dict.fromkeys(["ge", "gt", "le", "lt", "maximum", "minimum"], ("bool", *REALS)),
    **dict.fromkeys(["sub", "div"], NUMBERS),
    **dict.fromkeys(["fmod", "remainder", "floor_divide", "pow"], REALS),
}
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "ge", "eq", "ne"]

quick = settings(max_examples=min(25, settings.default.max_examples))


@st.composite
def operands(draw, count, dtypes):
    """Arrays that broadcast together, of small values with many ties and no zero."""
    shapes = draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, min_side=0))
    random = np.random.default_rng(draw(st.integers(0, 999)))
    arrays = []
    for shape in shapes.input_shapes:
        dtype = np.dtype(draw(st.sampled_from(dtypes)))
        choices = {"b": [0, 1], "f": [-2.5, -0.75, 0.5, 1, 3], "c": [1 + 2j, -0.5j, 2 - 1j]}
        arrays.append(np.array(random.choice(choices.get(dtype.kind, [1, 2, 3]), shape), dtype))
    return arrays


@pytest.mark.parametrize("name", UNARY)
@quick
@given(data=st.data())
def test_unary(name, data, device):
    (x,) = data.draw(operands(1, UNARY[name]))
    assert_like_pytorch(lambda library, x: getattr(library, name)(x), x, device=device)


@pytest.mark.parametrize("name", UNARY)
def test_unary_on_special_values(name, device):
    assert_like_pytorch(lambda _, x: getattr(x, name)(), SPECIAL, device=device)
    assert_like_pytorch(lambda _, x: getattr(x * 1, f"{name}_")(), SPECIAL, device=device)
    half = SPECIAL.astype(np.float16)
    assert_like_pytorch(lambda _, x: getattr(x, name)(), half, device=device, gradients=False)


@pytest.mark.parametrize("name", BINARY)
@quick
@given(data=st.data())
def test_binary(name, data, device):
    x, y = data.draw(operands(2, BINARY[name]))
    assert_like_pytorch(
        lambda library, x, y: getattr(library, name)(x, y),
        *(x, y),
        device=device,
        gradients=name != "floor_divide" and "float16" not in (x.dtype, y.dtype),
    )


@pytest.mark.parametrize("name", BINARY)
def test_binary_on_special_values(name, device):
    x, y = np.meshgrid(SPECIAL, SPECIAL)
    assert_like_pytorch(
        lambda _, x, y: getattr(x, name)(y), x, y, device=device, gradients=name != "floor_divide"
    )


@pytest.mark.parametrize("name", OPERATORS)
@quick
@given(arrays=operands(1, REALS), number=st.sampled_from([2, 3, 0.5, 2.0, 1.5]))
def test_operators_with_numbers(name, arrays, number, device):
    function = getattr(operator, name)
    assert_like_pytorch(lambda _, x: function(number, x), *arrays, device=device, gradients=False)
    assert_like_pytorch(
        lambda _, x: function(x, number), *arrays, device=device, gradients=name != "floordiv"
    )


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
def test_signs_in_division_and_powers(dtype, device):
    def expression(library, x, y):
        rounded = [x.div(y, rounding_mode=mode) for mode in ("trunc", "floor")]
        return [*rounded, x % y, x.fmod(y), x**y]

    x, y = np.array([[-7], [-1], [1], [6]], dtype), np.array([-3, -2, 1, 2], dtype)
    assert_like_pytorch(expression, x, y, device=device, gradients=False)


@pytest.mark.filterwarnings("ignore:grad and param")  # PyTorch, on the strides of empty arrays
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@quick
@given(data=st.data(), factor=st.sampled_from([1, -2, 0.5]))
def test_factors(dtype, data, factor, device):
    arrays = data.draw(operands(3, [dtype]))

    def expression(library, x, y, z):
        return [
            library.add(x, y, alpha=factor),
            library.sub(x, 2, alpha=factor),
            library.addcmul(x, y, z, value=factor),
            library.addcdiv(x, y, z, value=factor),
        ]

    assert_like_pytorch(expression, *arrays, device=device)


@given(arrays=operands(3, FLOATS))
def test_selection(arrays, device):
    def expression(library, x, y, z):
        return [
            library.clamp(x + 0 * y * z, y, z),  # PyTorch's backward cannot broadcast `x` here
            x.clamp(min=y),
            x.clamp(max=z),
            x.clamp(-1, 1),
            library.where(x > 0, y, z),
            library.where(x > 0, 1, 2.5),
            y.where(x > 0, 0),
            library.where(x > 0, x, -x),
            library.where(x > 0, 0.5, x),
            *library.where(x > 0),
        ]

    assert_like_pytorch(expression, *arrays, device=device)


def test_float16_is_scaled_by_numbers_beyond_its_range(device):
    x = np.array([0.001, 0.25], np.float16)
    assert_like_pytorch(lambda _, x: [x * 1e5, x / 1e5], x, device=device, gradients=False)


@pytest.mark.parametrize("decimals", [-1, 0, 2])
def test_round(decimals, device):
    x = np.array([0.125, 2.5, -15.0, 1234.567])
    assert_like_pytorch(lambda _, x: x.round(decimals=decimals), x, device=device)
