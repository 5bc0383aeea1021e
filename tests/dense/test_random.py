"""Random tensors have their distributions, and repeat with their seeds."""

import itertools
import multiprocessing
import os

import numpy as np
import pytest
from scipy import stats
from support import DTYPES, assert_dense, dense

import msparse as ms
from msparse.initializer import Normal, Uniform

COUNT = 20_000
UNLIKELY = 1e-4

DRAWS = {
    "rand": lambda x, **given: ms.rand(x.shape, device=x.device, **given),
    "randn": lambda x, **given: ms.randn(*x.shape, device=x.device, **given),
    "randint": lambda x, **given: ms.randint(9, x.shape, device=x.device, **given),
    "randperm": lambda x, **given: ms.randperm(x.size, device=x.device, **given),
    "rand_like": ms.rand_like,
    "randn_like": ms.randn_like,
    "bernoulli": ms.Tensor.bernoulli,
    "poisson": ms.poisson,
    "normal": ms.normal,
    "multinomial": lambda x, **given: x.multinomial(9, **given),
    "with replacement": lambda x, **given: ms.multinomial(x, 9, True, **given),
    "uniform_": ms.Tensor.uniform_,
    "normal_": ms.Tensor.normal_,
}


@pytest.fixture(autouse=True)
def _seeded():
    ms.manual_seed(0)


def assert_follows(values, distribution):
    assert stats.kstest(np.ravel(values).astype(float), distribution.cdf).pvalue > UNLIKELY


def assert_shares(outcomes, weights):
    weights = np.asarray(weights, float)
    counts, possible = np.bincount(outcomes, minlength=len(weights)), weights > 0
    assert not counts[~possible].any()
    expected = weights[possible] / weights.sum() * len(outcomes)
    assert stats.chisquare(counts[possible], expected).pvalue > UNLIKELY


@pytest.mark.parametrize("name", DRAWS)
def test_the_seed_decides(device, name):
    def draw(**given):
        halves = ms.full((4, 16), 0.5, device=device)
        drawn = DRAWS[name](halves, **given)
        assert drawn.device == halves.device
        return drawn.tolist()

    first, second = draw(), draw()
    ms.manual_seed(0)
    assert draw(generator=ms.Generator(device).manual_seed(0)) == first != second
    assert draw(generator=ms.Generator(device).manual_seed(1)) != first
    assert [draw(), draw()] == [first, second]


@pytest.mark.parametrize("init", [Normal(), Uniform()])
def test_the_seed_governs_initializers(device, init):
    first = ms.Tensor(shape=5, init=init, device=device)
    ms.manual_seed(0)
    assert_dense(ms.Tensor(shape=5, init=init, device=device), first.asnumpy())


def in_forked_child(function):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(function()))
    child.start()
    child.join()
    assert child.exitcode == 0
    return results.get()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_each_forked_process_has_a_stream_of_its_own_that_follows_from_the_seed():
    def draw():
        return ms.randint(2**62, (1,)).item()

    def family(seed):
        ms.manual_seed(seed)
        first = draw()
        children = [in_forked_child(draw) for _ in range(2)]
        grandchild = in_forked_child(lambda: in_forked_child(draw))
        return first, draw(), *children, grandchild

    draws = family(0)
    assert family(0) == draws
    assert len({*draws, *family(1)}) == 10
    ms.manual_seed(0)
    assert (draw(), draw()) == draws[:2]
    assert in_forked_child(lambda: ms.manual_seed(0) and draw()) == draws[0]


def test_generators_report_their_seeds(device):
    generator = ms.Generator(device)
    assert generator.device == ms.ones(1, device=device).device
    assert generator.seed() == generator.initial_seed() != generator.seed()
    assert ms.manual_seed(-1).initial_seed() == 2**64 - 1


def test_a_generator_serves_one_device(device, gpu):
    with pytest.raises(ValueError, match="generator is for cpu"):
        ms.rand(1, device=gpu, generator=ms.Generator())


@pytest.mark.parametrize("dtype", [name for name in DTYPES if np.dtype(name).kind in "fc"])
def test_uniform_and_normal(device, dtype):
    like = ms.empty(COUNT, dtype=dtype, device=device)
    parts, scale = ([np.real, np.imag], 0.5**0.5) if like.dtype.kind == "c" else ([np.real], 1)
    for draw, distribution in (
        (ms.rand_like, stats.uniform()),
        (ms.randn_like, stats.norm(0, scale)),
        (lambda x: x.uniform_(-2, 3), stats.uniform(-2, 5)),
        (lambda x: x.normal_(5, 2), stats.norm(5, 2 * scale)),
        (lambda x: ms.normal(5, 2, x.shape, dtype=dtype, device=device), stats.norm(5, 2 * scale)),
    ):
        drawn = draw(like).asnumpy()
        assert drawn.dtype == dtype
        for part in parts:
            assert_follows(part(drawn), distribution)
        for shape in ((), (0, 2)):
            assert draw(ms.empty(shape, dtype=dtype, device=device)).shape == shape


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("f2", 0, 1), ("f2", -9, -8), ("f4", 2**23, 2**23 + 2), ("f8", 2**52, 2**52 + 2)],
)
def test_uniform_numbers_never_round_up_to_the_bound(device, dtype, low, high):
    drawn = ms.empty(3 * COUNT, dtype=dtype, device=device).uniform_(low, high).asnumpy()
    assert low <= drawn.min() < drawn.max() < high


def test_normal_with_tensors(device):
    means, stds = np.array([[-3.0], [4.0]]), np.linspace(1, 5, COUNT)
    for mean, std in ((means, stds), (2, stds), (stds, 3)):
        given = [dense(part, device) if np.ndim(part) else part for part in (mean, std)]
        assert_follows((ms.normal(*given).asnumpy() - mean) / std, stats.norm())


def test_bernoulli_and_poisson(device):
    drawn = ms.bernoulli(dense(np.tile([0, 0.2, 1], (COUNT, 1)), device, "f4")).asnumpy()
    for column, chance in zip(drawn.T.astype(int), [0, 0.2, 1], strict=True):
        assert column.mean() == (pytest.approx(chance, abs=0.012) if chance % 1 else chance)
    flags = ms.zeros(COUNT, dtype=bool, device=device).bernoulli(0.7).asnumpy()
    assert_shares(flags.astype(int), [3, 7])
    counts = ms.poisson(dense(np.tile([0, 2, 50], (COUNT, 1)), device, "f4")).asnumpy()
    np.testing.assert_allclose([counts.mean(0), counts.var(0)], [[0, 2, 50]] * 2, rtol=0.05)


@pytest.mark.parametrize(
    ("low", "dtype"),
    [(-2, "i1"), (-2, "f2"), (251, "u1"), (-(2**63), "i8"), (2**63 - 5, "i8"), (2**64 - 5, "u8")],
)
def test_randint(device, low, dtype):
    drawn = ms.randint(low, low + 5, (COUNT,), dtype=dtype, device=device)
    assert drawn.dtype == dtype
    assert_shares([int(value) - low for value in drawn.tolist()], np.ones(5))


def test_every_permutation_is_as_likely(device):
    orders = list(itertools.permutations(range(3)))
    drawn = [tuple(ms.randperm(3, device=device).tolist()) for _ in range(600)]
    assert_shares([orders.index(order) for order in drawn], np.ones(6))
    assert_dense(ms.randperm(0, dtype="i2", device=device), [], "i2")


def test_multinomial_with_replacement(device):
    rows = np.array([[0, 1, 2, 0, 4, 0, 0], [3, 0, 0, 1, 1, 1, 2]])
    for scale in (1.0, 4e307, 5e-324):
        drawn = ms.multinomial(dense(rows * scale, device), COUNT, replacement=True).asnumpy()
        for outcomes, weights in zip(drawn, rows, strict=True):
            assert_shares(outcomes, weights)
    assert_shares(dense(rows[0], device, "f2").multinomial(COUNT, True).asnumpy(), rows[0])


def test_multinomial_without_replacement(device):
    weights = np.array([1.0, 0, 2, 3, 4])
    first, second = ms.multinomial(dense(np.tile(weights, (COUNT, 1)), device), 2).asnumpy().T
    pairs = np.outer(weights / (weights.sum() - weights), weights) * (1 - np.eye(5))
    assert_shares(first * 5 + second, pairs.ravel())
    assert_dense(ms.multinomial(dense([0, 5e-324], device), 2), [1, 0])
    for replacement in (False, True):
        assert ms.multinomial(ms.ones(0, 3, device=device), 2, replacement).shape == (0, 2)


def test_refilling_follows_the_rules_of_gradients(device):
    leaf = ms.zeros(3, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        leaf.uniform_()
    with ms.no_grad():
        assert leaf.uniform_(2, 2) is leaf
    leaf.astype(ms.float64).normal_().backward(ms.ones(3, dtype=ms.float64, device=device))
    assert_dense(leaf, [2, 2, 2], "f4")
    assert_dense(leaf.grad, [0, 0, 0], "f4")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.manual_seed(2**64), ValueError, "seed"),
        (lambda: ms.rand(1, generator=0), TypeError, "Generator"),
        (lambda: ms.rand(1, dtype=int), TypeError, "float"),
        (lambda: ms.randn(10**8, 10**8), MemoryError, "bytes"),
        (lambda: ms.randint(3, 3, (1,)), ValueError, "below"),
        (lambda: ms.randint(3, 5), TypeError, "size"),
        (lambda: ms.randint(2**30, (1,), dtype="f4"), ValueError, "fit"),
        (lambda: ms.randperm(300, dtype="u1"), ValueError, "fit"),
        (lambda: ms.ones(1).uniform_(2, 1), ValueError, "above"),
        (lambda: ms.ones(1).uniform_(0, 1e39), ValueError, "wide"),
        (lambda: ms.ones(1).normal_(0, -1), ValueError, "std"),
        (lambda: ms.normal(0, 1), TypeError, "size"),
        (lambda: ms.normal(0, [-1.0]), ValueError, "std"),
        (lambda: ms.normal([0.0, 1], [1.0, 2, 3]), ValueError, "broadcast"),
        (lambda: ms.bernoulli([1.5]), ValueError, "from 0 to 1"),
        (lambda: ms.bernoulli([np.nan]), ValueError, "nan"),
        (lambda: ms.bernoulli([1]), TypeError, "floats"),
        (lambda: ms.poisson([-1.0]), ValueError, "rates"),
        (lambda: ms.multinomial([1.0, 2], 3), ValueError, "without replacement"),
        (lambda: ms.multinomial([1.0, 2], 0), ValueError, "positive"),
        (lambda: ms.multinomial([1.0, np.inf], 1), ValueError, "finite"),
        (lambda: ms.multinomial([[1.0], [0]], 1), ValueError, "above 0"),
        (lambda: ms.multinomial([[[1.0]]], 1), ValueError, "shape"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
