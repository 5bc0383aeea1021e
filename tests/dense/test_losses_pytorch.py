"""The losses, their stable parts and index_add, against PyTorch."""

from functools import partial

import numpy as np
import pytest
from support.gradients import numbers
from support.pytorch_oracle import assert_like_pytorch, torch

EXTREMES = [-np.inf, -1e4, -120, -30, -1, 0, 0.5, 9, 21, 120, 1e4, np.inf, np.nan]


def call(name, library, *arguments, **options):
    owner = library if hasattr(library, name) else torch.nn.functional
    return getattr(owner, name)(*arguments, **options)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("logsigmoid", {}),
        ("softplus", {}),
        ("softplus", {"beta": -2, "threshold": 1}),
        ("isnan", {}),
    ],
)
def test_functions_of_each_element(device, name, options, dtype):
    for x in EXTREMES[:-1] if name == "logsigmoid" else EXTREMES, 0.5:  # its slope at NaN varies
        assert_like_pytorch(partial(call, name, **options), np.array(x, dtype), device=device)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32", "complex128"])
@pytest.mark.parametrize(
    ("shape", "dim", "keepdim"),
    [
        ((2, 3, 4), 1, False),
        ((2, 3, 4), (0, -1), True),
        ((3,), 0, False),
        ((), 0, True),
        ((2, 0), 1, False),
    ],
)
def test_logsumexp(device, shape, dim, keepdim, dtype):
    x = np.asarray(numbers(*shape, imaginary=dtype[0] == "c")).astype(dtype)
    assert_like_pytorch(lambda library, x: library.logsumexp(x, dim, keepdim), x, device=device)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("shape", [(4,), (5, 4), (3, 4, 2), (0, 4)])
def test_cross_entropy(device, shape, is_weighted, smoothing, reduction):
    def loss(library, scores, target, weight, **more):
        weight = weight.detach() if is_weighted else None
        options = {"reduction": reduction, "label_smoothing": smoothing} | more
        return call("cross_entropy", library, scores, target, weight, **options)

    scores, weight, axis = numbers(*shape) * 100, numbers(4, low=0.1), len(shape) > 1
    classes = numbers(*shape, seed=1).argmax(int(axis))
    assert_like_pytorch(loss, scores, numbers(*shape, low=0, high=1), weight, device=device)
    assert_like_pytorch(loss, scores, classes, weight, device=device)
    if axis and scores.size:
        ignoring = partial(loss, ignore_index=int(classes.flat[0]))
        assert_like_pytorch(ignoring, scores, classes, weight, device=device)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_cross_entropy_of_masked_classes_and_ignored_samples(device, dtype):
    scores = np.array([[-np.inf, 1, 2], [-np.inf, 0, 3]], dtype)
    assert_like_pytorch(partial(call, "cross_entropy"), scores, [1, -100], device=device)


@pytest.mark.parametrize("dtype", ["float16", "float64", "complex64", "int16"])
@pytest.mark.parametrize(
    ("shape", "dim", "index", "source_shape"),
    [
        ((4, 3), 0, [3, 0, 3], (3, 3)),
        ((2, 3, 4), -1, [1, 1], (2, 3, 2)),
        ((4,), 0, [], (0,)),
        ((), 0, [0], ()),
    ],
)
def test_index_add(device, shape, dim, index, source_shape, dtype):
    def added(library, x, index, source):
        return library.index_add(x, dim, index, source, alpha=2)

    x, source = (np.asarray(numbers(*each) * 3).astype(dtype) for each in (shape, source_shape))
    assert_like_pytorch(added, x, np.array(index, "int64"), source, device=device)
