"""The stand-in for CuPy computes as NumPy does, and refuses what CuPy refuses."""

import cupy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simulator.machine import SimulationError

pytestmark = pytest.mark.usefixtures("simulator")
HOST = np.array([[3.0, 0, -1], [2, 2, 5]], np.float32)


def scatter(xp, a):
    xp.add.at(a, (xp.asarray([0, 0]), xp.asarray([1, 1])), 2)
    return a


@pytest.mark.parametrize(
    "compute",
    [
        lambda xp, a: np.float32(2) * a + 1,
        lambda xp, a: xp.multiply(a, a, out=xp.empty_like(a), dtype=a.dtype),
        lambda xp, a: a @ a.T,
        lambda xp, a: a.sum(),
        lambda xp, a: a[1, 2],
        lambda xp, a: a[a > 0],
        lambda xp, a: a[np.array([1, 0]), [0, 2]],
        lambda xp, a: xp.take_along_axis(a, xp.argsort(a, axis=1), 1),
        lambda xp, a: xp.where(a > 0, xp.cumsum(a, axis=0), 0),
        lambda xp, a: xp.concatenate([a, xp.ones((1, 3), a.dtype)]).max(axis=0, keepdims=True),
        lambda xp, a: xp.add.reduceat(a.reshape(-1), xp.asarray([0, 4])),
        lambda xp, a: xp.linalg.norm(a),
        lambda xp, a: xp.random.default_rng(1).standard_normal(3, dtype=np.float32),
        scatter,
    ],
)
def test_results_are_device_arrays_with_numpys_values(compute, simulator):
    result = compute(cupy, cupy.asarray(HOST))
    assert (type(result), simulator.transferred) == (cupy.ndarray, 0)
    assert_array_equal(result.get(), compute(np, HOST.copy()), strict=True)
    assert simulator.transferred == result.size


@pytest.mark.parametrize(
    "misuse",
    [
        lambda a: a + HOST,
        lambda a: HOST + a,
        lambda a: a * [1, 2, 3],
        lambda a: a.__setitem__(..., HOST),
        lambda a: np.asarray(a),
        lambda a: cupy.cumsum([1, 2]),
        lambda a: cupy.concatenate([a[0], [1.0]]),
        lambda a: cupy.lexsort((a[0], a[1])),
        lambda a: cupy.add(a, a, where=a > 0),
        lambda a: cupy.take(a, 0, mode="clip"),
        lambda a: a.take(0, mode="clip"),
        lambda a: a.sum(initial=1),
        lambda a: a.flags.writeable,
        lambda a: cupy.errstate,
        lambda a: cupy.random.default_rng(0).permutation,
    ],
)
def test_what_cupy_lacks_is_refused(misuse):
    with pytest.raises((TypeError, AttributeError)):
        misuse(cupy.asarray(HOST))


def test_an_index_array_out_of_range_is_no_index_error():
    with pytest.raises(SimulationError, match="wrap around"):
        cupy.zeros(3)[cupy.asarray([3])]


def test_every_view_names_its_owner():
    a = cupy.asarray(HOST)
    views = [a.T[1:], a[0, 0], a[:0], a.reshape(-1).view(np.int32), cupy.broadcast_to(a, (2, 2, 3))]
    assert all(view.base is a for view in views)
    assert all(copy.base is None for copy in (a, a.copy(), a.T.reshape(-1), a[[0]], -a))
    assert cupy.asarray(a) is a.astype(np.float32, copy=False) is a
    assert cupy.may_share_memory(a, a[1])
    assert not np.may_share_memory(a.get(), HOST)


def test_only_views_and_transfers_work_from_another_device():
    with cupy.cuda.Device(1):
        a = cupy.asarray(HOST)
    assert (a.T[0].device.id, cupy.asarray(a).device.id) == (1, 0)
    assert_array_equal(a.get(), HOST)
    for touch in (a.sum, a.sort, lambda: a[[0]], lambda: a.__iadd__(1), lambda: a.fill(0)):
        with pytest.raises(SimulationError, match="on device 1"):
            touch()


def test_memory_is_limited_and_starts_as_garbage():
    assert cupy.isnan(cupy.empty(3)).all()
    assert (cupy.empty_like(cupy.arange(3)) < -1).all()
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.zeros(cupy.cuda.Device().mem_info[1])


def test_float_errors_are_silent():
    assert (cupy.ones(1) / 0).tolist() == [np.inf]
