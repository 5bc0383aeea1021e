"""Convolution and pooling, against loops over dense arrays, and PyTorch's dense operations."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_dense, dense, generators, whole_numbers

import msparse as ms
from msparse._sparse.convolution import pairs
from msparse.sparse.nn import functional as F


def cloud(random, grid, channels, count, dtype="float64", device="cpu"):
    """Unsorted points that may repeat: the tensor, its dense array, and where it stores."""
    points = random.integers(grid, size=(count, len(grid)))
    values = whole_numbers(random, (count, channels), dtype)
    array, is_stored = np.zeros((*grid, channels), dtype), np.zeros(grid, bool)
    np.add.at(array, tuple(points.T), values)
    is_stored[tuple(points.T)] = True
    return ms.COOTensor(points, values, array.shape).to(device), array, is_stored


def views(array, sizes, stride, margins, dilation, fill=0):
    """For each offset of a kernel, what it meets at every output."""
    widths = [(0, 0), *margins, *[(0, 0)] * (array.ndim - len(sizes) - 1)]
    padded = np.pad(array, widths, constant_values=fill)
    for taps in itertools.product(*map(range, sizes)):
        axes = zip(taps, sizes, stride, dilation, padded.shape[1:], strict=False)
        cuts = (slice(t * d, n - (k - 1 - t) * d, s) for t, k, s, d, n in axes)
        yield taps, padded[:, *cuts]


def convolved(array, weight, *window):
    return sum(part @ weight[taps] for taps, part in views(array, weight.shape[:-2], *window))


def reached(is_stored, *window):
    return np.any([part for _, part in views(is_stored, *window)], axis=0)


def assert_stores(result, expected, is_stored):
    assert result.shape == expected.shape
    assert_array_equal(result.indices.asnumpy(), np.argwhere(is_stored))
    assert_dense(result.values.detach(), expected[is_stored])


@st.composite
def geometries(draw, ndim):
    def each(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * ndim))

    grid, sizes, stride, dilation = each(1, 7), each(1, 3), each(1, 3), each(1, 2)
    margins = list(zip(each(0, 3), each(0, 3), strict=True))
    axes = zip(grid, sizes, dilation, margins, strict=True)
    assume(all(n + sum(pads) > (k - 1) * d for n, k, d, pads in axes))
    return (draw(st.integers(1, 3)), *grid), sizes, stride, margins, dilation


@pytest.mark.parametrize("ndim", [2, 3])
@given(data=st.data(), random=generators, count=st.integers(0, 25))
def test_convolutions(ndim, data, random, count, device):
    grid, sizes, stride, margins, dilation = data.draw(geometries(ndim))
    x, array, is_stored = cloud(random, grid, 2, count, device=device)
    weight, bias = (whole_numbers(random, shape, "float64") for shape in ((*sizes, 2, 3), 3))
    options = dense(weight, device), dense(bias, device), stride, sum(margins, ()), dilation
    window = stride, margins, dilation
    expected = convolved(array, weight, *window) + bias
    result = getattr(F, f"conv{ndim}d")(x, *options)
    assert_stores(result, expected, reached(is_stored, sizes, *window))
    centred = [(k // 2 * d, (k - 1) // 2 * d) for k, d in zip(sizes, dilation, strict=True)]
    expected = convolved(array, weight, [1] * ndim, centred, dilation) + bias
    assert_stores(getattr(F, f"subm_conv{ndim}d")(x, *options), expected, is_stored)


@given(geometry=geometries(3), random=generators, count=st.integers(0, 25))
def test_pooling(geometry, random, count, device):
    grid, sizes, stride, margins, _ = geometry
    x, array, is_stored = cloud(random, grid, 2, count, device=device)
    array[~is_stored], window = -np.inf, (sizes, stride, margins, (1, 1, 1))
    expected = np.max([part for _, part in views(array, *window, fill=-np.inf)], axis=0)
    result = F.max_pool3d(x, sizes, stride, sum(margins, ()))
    assert_stores(result, expected, reached(is_stored, *window))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("given", "channels"), [(1, 1), (3, 16), (5, 32), (18, 70), (64, 128)])
def test_many_points_and_channels_with_their_gradients(given, channels, dtype):
    random = np.random.default_rng(0)
    x, array, is_stored = cloud(random, (2, 9, 10, 11), given, 900, dtype)
    weight, window = (
        whole_numbers(random, (3, 3, 3, given, channels), dtype),
        ([2, 1, 1], [(1, 1)] * 3, [1] * 3),
    )
    x, leaf = x.coalesce().requires_grad_(), dense(weight, "cpu").requires_grad_()
    result, is_reached = (
        F.conv3d(x, leaf, None, *window[:1], 1),
        reached(is_stored, (3, 3, 3), *window),
    )
    assert_stores(result, convolved(array, weight, *window), is_reached)
    seed = whole_numbers(random, (*is_reached.shape, channels), dtype) * is_reached[..., None]
    result.values.backward(ms.tensor(seed[is_reached]))
    for taps, part in views(array, (3, 3, 3), *window):
        assert_array_equal(leaf.grad.asnumpy()[taps], np.tensordot(part, seed, [range(4)] * 2))
    probe = whole_numbers(random, array.shape, "float64") * is_stored[..., None]
    assert (x.grad.values.asnumpy() * probe[is_stored]).sum() == (
        convolved(probe, weight, *window) * seed
    ).sum()


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_like_pytorch(ceil_mode):
    torch = pytest.importorskip("torch")
    random, theirs = np.random.default_rng(0), torch.nn.functional
    x, array, is_stored = cloud(random, (2, 7, 8, 9), 2, 150)
    weight, first = random.normal(size=(3, 2, 3, 2, 4)), torch.tensor(array).movedim(-1, 1)
    options = {"stride": (2, 1, 3), "padding": (1, 0, 2), "dilation": (1, 2, 1)}
    expected = theirs.conv3d(first, torch.tensor(weight).permute(4, 3, 0, 1, 2), **options)
    assert_allclose(F.conv3d(x, weight, **options).to_dense(), expected.movedim(1, -1), atol=1e-12)
    masked = first.masked_fill(~torch.tensor(is_stored)[:, None], -torch.inf)
    for options in (2, None, 0, ceil_mode), (3, 2, 1, ceil_mode), (2, 3, 1, ceil_mode):
        expected = theirs.max_pool3d(masked, *options[:3], ceil_mode=ceil_mode).nan_to_num(neginf=0)
        assert_array_equal(F.max_pool3d(x, *options).to_dense(), expected.movedim(1, -1))


def line(function, size, **options):
    """Where a result stores, and what, on a line of five cells."""
    x = ms.COOTensor([[0, 0, 0, at] for at in (1, 2, 4)], [[1.0], [10], [-100]], (1, 1, 1, 5, 1))
    kernel = (
        (1, 1, size)
        if function is F.max_pool3d
        else np.arange(1, size + 1.0).reshape(1, 1, -1, 1, 1)
    )
    result = function(x, kernel, **options)
    return dict(zip(result.indices[:, 3].tolist(), result.values[:, 0].tolist(), strict=True))


def test_results_of_paddle_3_3():
    assert line(F.conv3d, 2, bias=[0.5]) == {0: 2.5, 1: 21.5, 2: 10.5, 3: -199.5}
    assert line(F.conv3d, 3, stride=[1, 1, 2], padding=[0, 0, 1]) == {0: 3, 1: 21, 2: -200}
    assert line(F.subm_conv3d, 3, stride=2, padding=[0, 0, 2]) == {1: 32, 2: 21, 4: -200}
    assert line(F.subm_conv3d, 4) == {1: 43, 2: 32, 4: -290}
    assert line(F.max_pool3d, 2) == {0: 1, 1: 10}
    assert line(F.max_pool3d, 3, stride=1, padding=[0, 0, 1]) == {
        0: 1,
        1: 10,
        2: 10,
        3: 10,
        4: -100,
    }


def test_spellings_of_padding():
    ends, none = line(F.conv3d, 4, padding=[0, 0, 0, 0, 1, 2]), [0, 0]
    assert line(F.conv3d, 4, padding="same") == ends
    assert line(F.conv3d, 4, padding=[none, none, none, [1, 2], none]) == ends
    assert line(F.conv3d, 4, padding="VALID") == line(F.conv3d, 4) != ends


@pytest.mark.parametrize("side", [2048, 1 << 20])
def test_a_huge_grid_costs_what_it_stores(side, device):
    points = [[0, 0, 0, side - 1], [0, 0, 1, 0], [3, side - 1, side - 1, side - 1]]
    x = ms.COOTensor(points, [[1.0], [2], [4]], (4, side, side, side, 1)).to(device)
    weight = ms.ones(3, 3, 3, 1, 1, device=device)
    assert F.subm_conv3d(x, weight).values.tolist() == [[1], [2], [4]]
    assert F.conv3d(x, weight, padding=1).values.sum().item() == 8 + 12 * 2 + 8 * 4
    assert F.max_pool3d(x, 2).indices[-1].tolist() == [3, *[side // 2 - 1] * 3]
    assert F.max_pool3d(x, side).values.tolist() == [[2], [4]]


@pytest.mark.parametrize(("batch", "given", "channels"), [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_empty_axes(batch, given, channels, device):
    x = ms.COOTensor(np.zeros((batch, 4), int), np.ones((batch, given)), (batch, 3, 3, 3, given))
    weight = ms.ones(2, 2, 2, given, channels, device=device, requires_grad=True)
    result = F.conv3d(x.to(device), weight, ms.ones(channels, device=device))
    result.values.sum().backward()
    assert result.shape == (batch, 2, 2, 2, channels)
    assert result.values.tolist() == [[1] * channels] * bool(batch)
    assert not weight.grad.any()


def test_layers_of_any_width_share_a_plan(monkeypatch):
    x, *_ = cloud(np.random.default_rng(0), (1, 5, 5, 5), 2, 30)
    wide = F.relu(F.subm_conv3d(x, ms.ones(3, 3, 3, 2, 4)))
    down = F.conv3d(wide, ms.ones(2, 2, 2, 4, 4), stride=2)
    monkeypatch.delattr(pairs, "_neighbours")
    again = F.subm_conv3d(wide * 2, ms.ones(3, 3, 3, 4, 8))
    assert_array_equal(F.max_pool3d(again, 2).indices, down.indices)


def test_threads_change_no_bit():
    random, results, before = np.random.default_rng(0), [], ms.get_num_threads()
    x, weight = cloud(random, (1, 20, 20, 20), 9, 3000)[0] / 3, random.normal(size=(3, 3, 3, 9, 20))
    try:
        for threads in 1, before:
            ms.set_num_threads(threads)
            values = F.subm_conv3d(x, leaf := ms.tensor(weight, requires_grad=True)).values
            values.square().sum().backward()
            results.append(np.append(values.detach(), leaf.grad))
    finally:
        ms.set_num_threads(before)
    assert_array_equal(*results)


def test_dtypes():
    x, *_ = cloud(np.random.default_rng(0), (1, 3, 3, 3), 2, 9, "int64")
    half = F.conv3d(x, ms.ones(1, 1, 1, 2, 1, dtype=ms.float16))
    assert_dense(half.values, x.coalesce().values.asnumpy().sum(1, keepdims=True).astype("float16"))
    assert F.max_pool3d(x, 2).dtype == ms.int64
    with pytest.raises(TypeError, match="real floats, not int64"):
        F.conv3d(x, np.ones((1, 1, 1, 2, 1), int))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": np.ones((3, 3, 3, 5, 1))}, r"weight must have shape \(\*kernel, 2,"),
        ({"weight": np.ones((0, 1, 1, 2, 1))}, "weight must have shape"),
        ({"weight": np.ones((1, 5, 1, 2, 1))}, "spans 5 along axis 2, where x has only 4"),
        ({"bias": [1.0, 2]}, r"bias must have shape \(1,\)"),
        ({"stride": 0}, "stride must be"),
        ({"dilation": (1, 1)}, "dilation must be one integer or 3"),
        ({"padding": -1}, "padding must be"),
        ({"padding": "full"}, "SAME"),
        ({"padding": [[1, 1]] * 5}, "zeros for the batch"),
        ({"padding": 1 << 30}, r"2\*\*62 cells"),
        ({"groups": 2}, "groups must be 1"),
        ({"x": ms.ones(1, 4, 4, 4, 2).to_coo()}, "dense one for the channels"),
    ],
)
def test_bad_input(options, message):
    x, *_ = cloud(np.random.default_rng(0), (1, 4, 4, 4), 2, 5)
    with pytest.raises(ValueError, match=message):
        F.conv3d(**{"x": x, "weight": np.ones((1, 1, 1, 2, 1))} | options)
