"""Creation functions give what PyTorch's give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pytorch_oracle import assert_close, assert_like_pytorch, torch

import msparse as ms

shapes = st.lists(st.integers(0, 3), max_size=3).map(tuple)
reals = st.integers(-20, 20) | st.integers(-200, 200).map(lambda tenths: tenths / 10)
floats = st.sampled_from([None, "float32", "float64"])


def assert_same(name, device, *arguments, dtype=None):
    ours = getattr(ms, name)(*arguments, dtype=dtype, device=device)
    assert_close(ours, getattr(torch, name)(*arguments, dtype=dtype and getattr(torch, dtype)))


@given(shapes, reals | st.booleans() | st.just(1 + 2j))
def test_full(device, shape, value):
    assert_same("full", device, shape, value)


@given(reals, reals, reals.filter(bool), floats)
def test_arange(device, start, end, step, dtype):
    step = abs(step) if end >= start else -abs(step)
    assert_same("arange", device, start, end, step, dtype=dtype)


@given(reals, reals, st.integers(0, 9), floats | st.sampled_from(["int64", "complex128"]))
def test_linspace(device, start, end, steps, dtype):
    assert_same("linspace", device, start, end, steps, dtype=dtype)


@given(reals, reals, st.integers(0, 9), st.sampled_from([0.5, 2, 10]), floats)
def test_logspace(device, start, end, steps, base, dtype):
    assert_same("logspace", device, start, end, steps, base, dtype=dtype)


@given(st.integers(0, 3), st.integers(0, 3), floats)
def test_eye(device, rows, columns, dtype):
    assert_same("eye", device, rows, columns, dtype=dtype)


@given(st.permutations(range(3)))
def test_like_keeps_the_order_of_the_axes(order):
    array = np.ones((2, 3, 8), "int8")[..., ::2].transpose(order)
    assert ms.ones_like(array).strides == torch.ones_like(torch.from_numpy(array)).stride()


@pytest.mark.parametrize(
    "expression",
    [
        lambda library, x: library.full_like(x, 2.5),
        lambda library, x: library.bernoulli(library.ones_like(x)),
        lambda library, x: x.bernoulli(),
        lambda library, x: library.poisson(x),
        lambda library, x: library.normal(x, x),
        lambda library, x: library.normal(2, x),
        lambda library, x: library.normal(x, 0.0),
    ],
)
@given(shape=shapes, dtype=floats.filter(bool))
def test_draws_with_a_certain_outcome(device, expression, shape, dtype):
    assert_like_pytorch(expression, np.zeros(shape, dtype), device=device)
