"""Reductions, sorting, scans and products, against NumPy and known values."""

import numpy as np
import pytest

import msparse as ms

NAN = float("nan")


@pytest.fixture
def tensor(device):
    return lambda data, dtype=None: ms.Tensor(data, dtype, device=device)


def lists(pair):
    return pair.values.tolist(), pair.indices.tolist()


def test_known_values(tensor):
    a = tensor([[1, 3, 2, 4], [9, 8, 7, 6]])
    assert ms.argmax(a, dim=1).tolist() == [3, 0]
    assert ms.argsort(a).tolist() == [[0, 2, 1, 3], [3, 2, 1, 0]]
    assert ms.sum(a, axis=1, keepdims=True).tolist() == [[10], [30]]
    assert lists(ms.median(a, 1)) == ([2, 7], [2, 2])
    assert lists(ms.topk(tensor([1.0, 2, 3, 4, 5]), 3)) == ([5, 4, 3], [4, 3, 2])
    assert lists(ms.cummax(tensor([1, 0, 1, 3, 2]), 0)) == ([1, 1, 1, 3, 3], [0, 0, 2, 3, 3])
    assert ms.sort(tensor([1, NAN, 1, 2]), descending=True).indices.tolist() == [1, 3, 0, 2]
    assert (ms.var(tensor([1.0, 3])).item(), ms.var(tensor([1.0, 3]), False).item()) == (2, 1)


def test_max_and_min_of_two_tensors(tensor):
    a, b = tensor([1, 96]), tensor([100, -1])
    assert (ms.max(a, b).tolist(), a.min(other=b).tolist()) == ([100, 96], [1, -1])


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("distinct", "nans"), [(10**9, 0), (20, 0), (20, 0.005), (20, 0.99)])
def test_topk_of_long_lanes_is_the_start_of_a_stable_sort(tensor, largest, distinct, nans):
    random = np.random.default_rng(0)
    array = random.integers(distinct, size=(300, 2, 3)).astype(float)
    array[random.random(array.shape) < nans] = NAN
    keys = np.nan_to_num(array, nan=np.inf)
    expected = np.argsort(-keys if largest else keys, axis=0, kind="stable")[:9]
    values, indices = tensor(array).topk(9, 0, largest)
    np.testing.assert_array_equal(indices.asnumpy(), expected)
    np.testing.assert_array_equal(values.asnumpy(), np.take_along_axis(array, expected, 0))


@pytest.mark.parametrize("dim", [0, 1])
def test_ties_and_nan_pick_the_documented_index(tensor, dim):
    rows = np.array([[2, 1, 2, 1, 1], [0, NAN, 5, NAN, 1], [3, 3, 3, 3, 3]])
    x = tensor(rows if dim else rows.T)
    assert x.max(dim).indices.tolist() == x.argmax(dim).tolist() == [0, 1, 0]
    assert x.min(dim).indices.tolist() == [1, 1, 0]
    assert x.median(dim).indices.tolist() == [4, 1, 2]
    values, indices = (part.asnumpy().swapaxes(dim, 1) for part in x.cummax(dim))
    np.testing.assert_array_equal(values, np.maximum.accumulate(rows, 1))
    assert indices.tolist() == [[0, 0, 2, 2, 2], [0, 1, 1, 3, 3], [0, 1, 2, 3, 4]]


def test_accumulators_are_wide_enough(tensor):
    halves = tensor(np.ones((70_000, 2), np.float16)).requires_grad_()
    assert halves.mean(0).tolist() == [1, 1]
    halves.mean().backward()
    assert halves.grad.asnumpy()[0, 0] == np.float16(1 / 140_000)
    assert tensor(np.ones(3000, np.float16)).cumsum(0).asnumpy()[-1] == 3000
    tenths = tensor(np.full((100_000, 2), 0.1, np.float32))
    np.testing.assert_allclose(tenths.sum(0).asnumpy(), 10_000, rtol=1e-6)
    np.testing.assert_allclose(tenths.cumsum(0).asnumpy()[-1], 10_000, rtol=1e-6)
    total = tensor([200, 200], ms.uint8).sum()
    assert (total.item(), total.dtype) == (400, ms.int64)


def test_equal_elements_have_no_spread_and_no_gradient(tensor):
    x = tensor([0.1] * 7).requires_grad_()
    x.std().backward()
    assert (x.std().item(), x.grad.tolist()) == (0, [0] * 7)


def test_empty_reductions(tensor):
    empty = tensor(np.zeros((0, 2), np.float32))
    assert (empty.sum().item(), empty.prod().item(), empty.all().item()) == (0, 1, True)
    assert np.isnan([empty.mean().item(), empty.var().item(), empty.median().item()]).all()
    assert empty.max(1).values.shape == empty.median(1).indices.shape == (0,)


def test_out_takes_a_pair_and_is_untouched_if_either_part_is_unfit(tensor):
    x, values, indices = tensor([3.0, 1, 2]), tensor([0.0, 0, 0]), tensor([0, 0, 0])
    with pytest.raises(ValueError, match="must have shape"):
        ms.sort(x, out=(values, tensor([0])))
    assert values.tolist() == [0, 0, 0]
    assert ms.sort(x, out=(values, indices)).values is values
    assert (values.tolist(), indices.tolist()) == ([1, 2, 3], [1, 2, 0])
    assert ms.cumsum(x, 0, out=x).tolist() == x.tolist() == [3, 4, 6]


@pytest.mark.parametrize(
    "name", ["sum", "mean", "prod", "max", "median", "cumsum", "cummin", "sort"]
)
@pytest.mark.parametrize("data", [2.0, [2.0]])
def test_results_never_share_memory_with_the_input(tensor, name, data):
    x = tensor(data)
    result = getattr(x, name)(0)
    (result.values if isinstance(result, tuple) else result)[...] = 0
    assert x.tolist() == data


def test_products_promote_and_take_lists_and_sparse_operands(tensor):
    a = tensor([[1.0, 2], [0, 4]])
    assert (a @ tensor([1, 1])).dtype == ms.float32
    assert ([1, 1] @ a).tolist() == [1, 6]
    assert (tensor([1.0], ms.float64) @ [0.1]).item() == 0.1
    assert a.mv([1, 1]).tolist() == [3, 4]
    for product in (a.mm(a), a @ a.to_csr(), ms.matmul(a.to_coo(), a), ms.mm(a, a.to_csr())):
        assert product.tolist() == [[1, 10], [0, 16]]


def test_an_array_on_the_left_gives_a_tensor():
    assert type(np.ones((2, 2)) @ ms.Tensor([1.0, 2])) is ms.Tensor


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t([1.0]).sum(1), ValueError, "out of range"),
        (lambda t: t([[1.0]]).sum((0, 0)), ValueError, "twice"),
        (lambda t: t([1.0]).sum(0, axis=0), TypeError, "either dim or axis"),
        (lambda t: t([1.0]).sum(0, ms.float64), TypeError, "keepdim must be a bool"),
        (lambda t: t([1]).mean(), TypeError, "needs floats"),
        (lambda t: t([1]).std(), TypeError, "needs floats"),
        (lambda t: t([1]).softmax(0), TypeError, "needs real floats"),
        (lambda t: t([1.0]).softmax(), TypeError, "axis must be an integer"),
        (lambda t: t([1.0]).var(unbiased=True, correction=1), TypeError, "not both"),
        (lambda t: t([1j]).sort(), TypeError, "no order"),
        (lambda t: t([]).max(), ValueError, "is empty"),
        (lambda t: t([[]]).argmin(1), ValueError, "axis 1 .* is empty"),
        (lambda t: t([1]).topk(2), ValueError, "k must be from 0 to 1"),
        (lambda t: t([1]).max(0, out=t([1])), TypeError, "pair of Tensors"),
        (lambda t: t([1]) @ t([1, 2]), ValueError, "inner sizes 1 and 2"),
        (lambda t: t([1]) @ 2, ValueError, "at least one axis"),
        (lambda t: t([[[1]]] * 2) @ t([[[1]]] * 3), ValueError, "do not broadcast"),
        (lambda t: t([1]).mm([[1]]), ValueError, "two matrices"),
        (lambda t: t(np.ones((10**7, 0))) @ t(np.ones((0, 10**7))), MemoryError, "bytes"),
    ],
)
def test_bad_input_is_named(tensor, call, error, message):
    with pytest.raises(error, match=message):
        call(tensor)
