"""Where CuPy differs from NumPy, a tensor behaves alike on both devices."""

from fractions import Fraction

import numpy as np
import pytest
from support import assert_dense, dense

import msparse as ms

NUMBERS = np.array([1.0, 4, 9, 16, 25, 36], np.float32)


@pytest.mark.parametrize(
    "write",
    [
        lambda target, source: target.copy_(source),
        lambda target, source: target.__setitem__(slice(None), source),
        lambda target, source: target.__setitem__([4, 3, 2, 1, 0], source),
        lambda target, source: target.add_(source),
        lambda target, source: target.__imul__(source),
        lambda target, source: target.addcmul_(source, source),
        lambda target, source: ms.sqrt(source, out=target),
        lambda target, source: ms.where(source > 5, source, 0, out=target),
        lambda target, source: ms.cumsum(source, 0, out=target),
        lambda target, source: ms.cat([source], out=target),
        lambda target, source: ms.sum(source[None], 0, out=target),
        lambda target, source: ms.ones(5, 5, device=source.device).to_csr().mv(source, out=target),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_tensors_borrowed_separately_may_overlap(write, step, device):
    parts = (slice(1, None), slice(-1))[::step]
    expected, whole = dense(NUMBERS, "cpu"), dense(NUMBERS, device)
    write(expected[parts[0]], expected[parts[1]].clone())
    write(*(ms.from_dlpack(whole[part]) for part in parts))
    assert_dense(whole, expected.asnumpy())


def test_pinned_memory_is_free_to_change_once_it_is_moved(gpu):
    import cupyx

    pinned = cupyx.zeros_pinned(1000)
    moved = ms.from_numpy(pinned).to(gpu)
    pinned[:] = 7
    assert_dense(moved, np.zeros(1000))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("length", [9, 70_000])
def test_nan_is_largest_whatever_its_sign(dtype, length, device):
    values = (np.arange(length)[::-1] % 2000).astype(dtype)
    values[[2, 4, 7]] = -np.nan, np.nan, -np.nan
    tensor, order = dense(values, device), np.argsort(values, kind="stable")
    assert_dense(ms.argsort(tensor), order)
    assert_dense(ms.sort(tensor, descending=True).indices[:3], [2, 4, 7])
    assert_dense(ms.topk(tensor, 3).indices, [2, 4, 7])
    assert_dense(ms.topk(tensor, 2, largest=False).indices, order[:2])
    assert np.isnan(ms.median(tensor).item())
    assert np.isnan(ms.median(tensor, 0).values.item())


@pytest.mark.parametrize("tiny", [np.float32(1e-40), np.float32(-1e-45), np.complex64(1e-40j)])
def test_subnormals_are_stored(tiny, device):
    values = np.array([[tiny, 0], [-0.0, 0], [1, tiny]], tiny.dtype)
    tensor = dense(values, device)
    assert tensor.to_csr().nnz() == tensor.T.to_coo().nnz() == 3
    assert tensor.to_sparse_coo(1).nnz() == 2
    full = ms.ones(3, 2, dtype=tiny.dtype, device=device).to_csr().with_values(tensor.reshape(-1))
    assert_dense(full.eliminate_zeros().values, np.array([tiny, 1, tiny], tiny.dtype))
    assert_dense(ms.where(tensor)[0], [0, 2, 2])


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_integers_are_divided_exactly(dtype, device):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    numbers = [it for it in (low, low + 1, -7, -6, 3, 6, high // 3, high - 2, high) if it >= low]
    divisors = [it for it in numbers if it]
    quotients = [[int(Fraction(x, y)) for y in divisors] for x in numbers]
    rests = [[x - y * int(Fraction(x, y)) for y in divisors] for x in numbers]
    x, y = dense(np.array(numbers, dtype), device), dense(np.array(divisors, dtype), device)
    assert ms.div(x[:, None], y, rounding_mode="trunc").tolist() == quotients
    assert_dense(ms.fmod(x[:, None], y), np.array(rests, dtype))
    assert ms.fmod(high, y).tolist() == rests[-1]
    assert x.fmod_(divisors[0]).tolist() == [row[0] for row in rests]
