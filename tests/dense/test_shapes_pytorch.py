"""Indexing, shapes, and programs of views and writes, against PyTorch."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from support.gradients import numbers
from support.pytorch_oracle import assert_like_pytorch

pytestmark = pytest.mark.filterwarnings("ignore:grad and param do not obey")  # PyTorch's

SEEDS = st.integers(0, 2**32)
SHAPES = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)


def random_key(draw, shape, *, arrays):
    """Index arrays have two distinct elements or one, so that writes are unambiguous."""
    key = []
    for extent in shape[: draw.randint(0, len(shape))]:
        choices = [slice(None), slice(draw.randint(-2, 2), None, draw.randint(1, 2))]
        choices += [draw.randrange(-extent, extent)] if extent else []
        if arrays and extent >= 2:
            chosen = draw.sample(range(extent), 2)
            choices += [chosen, [chosen[0] - extent], [i in chosen for i in range(extent)]]
        key += [None] * (draw.random() < 0.15) + [draw.choice(choices)]
    return tuple(key)


def random_view(draw, x):
    axes = list(range(x.ndim))
    draw.shuffle(axes)
    key, axis = random_key(draw, x.shape, arrays=False), draw.randint(0, x.ndim)
    views = [lambda: x[key], lambda: x[key], lambda: x.permute(axes), lambda: x.unsqueeze(axis)]
    return draw.choice([*views, x.squeeze, x.flatten])()


def program(seed, library, x, y):
    draw = random.Random(seed)
    tensors = [x.clone(), y.T.clone(), x.detach().clone()]
    for _ in range(12):
        target, step = draw.choice(tensors), draw.random()
        if step < 0.45:
            tensors.append(random_view(draw, target))
            continue
        key = random_key(draw, target.shape, arrays=True)
        shape = tuple(target[key].shape)
        pool = library.cat([draw.choice(tensors).flatten(), y.flatten(), x.flatten()])
        value = pool[: int(np.prod(shape))].reshape(shape)
        if step < 0.75:
            target[key] = value
        elif step < 0.8:
            target[key] = 2.5
        elif step < 0.85:
            target.zero_()
        elif step < 0.9:
            target.fill_(pool[0])
        elif step < 0.95 or target.is_leaf:  # PyTorch refuses += on some views of constants
            target.mul_(pool[0])
        else:
            target[key] += value
    return library.cat([tensor.flatten() for tensor in (*tensors, x, y)])


@settings(max_examples=8 * settings().max_examples)
@given(SEEDS, st.booleans())
def test_programs_of_views_and_writes(device, seed, imaginary):
    x, y = numbers(2, 3, 2, imaginary=imaginary), numbers(3, 4, imaginary=imaginary)
    assert_like_pytorch(lambda *operands: program(seed, *operands), x, y, device=device)


@settings(max_examples=4 * settings().max_examples)
@given(SHAPES, SEEDS)
def test_subscripts(device, shape, seed):
    key = random_key(random.Random(seed), shape, arrays=True)
    assert_like_pytorch(lambda _, x: x[key], numbers(*shape), device=device)


@given(SHAPES, st.data())
def test_shapes(device, shape, data):
    axes = st.integers(-max(len(shape), 1), max(len(shape), 1) - 1)
    dim, other, size = data.draw(axes), data.draw(axes), data.draw(st.integers(1, 4))

    def expression(library, x):
        results = [x.squeeze(), x.squeeze(dim), x.unsqueeze(dim), x.transpose(dim, other)]
        results += [x.flatten(dim), library.reshape(x, shape[::-1]), library.stack([x, x], dim)]
        if shape:
            results += [*x.split(size, dim), *x.chunk(size, dim), library.cat([x, x], dim)]
        return results

    assert_like_pytorch(expression, numbers(*shape), device=device)


@given(array_shapes(min_dims=0, max_dims=3, max_side=3), SEEDS)
def test_selections(device, shape, seed):
    draw = np.random.default_rng(seed)
    dim = int(draw.integers(len(shape) or 1))
    extent = shape[dim] if shape else 1
    grid = [draw.integers(0 if axis == dim else 1, size + 1) for axis, size in enumerate(shape)]
    line = draw.integers(extent, size=draw.integers(5) if shape else 1)
    mask = draw.random((2, *shape)[draw.integers(len(shape) + 2) :]) < 0.5

    def expression(_, x, line, index, mask):
        return x.index_select(dim, line), x.gather(dim, index), x.masked_select(mask)

    index = draw.integers(extent, size=grid)
    assert_like_pytorch(expression, numbers(*shape), line, index, mask, device=device)


@pytest.mark.parametrize("first", ["bool", "int64", "float16"])
@pytest.mark.parametrize("second", ["uint8", "float32", "complex64"])
def test_joining_promotes(device, first, second):
    def expression(library, x, y, nothing):
        return library.cat([nothing, x, y], 1), library.stack([x, y])

    arrays = np.ones((2, 2), first), np.ones((2, 2), second), np.ones(0, first)
    assert_like_pytorch(expression, *arrays, device=device, gradients=first != "float16")
