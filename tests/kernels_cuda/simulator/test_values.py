"""CuPy gives NumPy's values here, and has the faults that it has on a GPU."""

import cupy
import cupyx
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
        lambda xp, a: a.T.reshape(-1),
        lambda xp, a: a[a > 0],
        lambda xp, a: a[np.array([1, 0]), [0, 2]],
        lambda xp, a: xp.take_along_axis(a, xp.argsort(a, axis=1), 1),
        lambda xp, a: xp.where(a > 0, xp.cumsum(a, axis=0), 0),
        lambda xp, a: xp.concatenate([a, xp.ones((1, 3), a.dtype)]).max(axis=0, keepdims=True),
        lambda xp, a: xp.random.default_rng(1).standard_normal(3, dtype=np.float32),
        scatter,
    ],
)
def test_results_have_numpys_values(compute):
    assert_array_equal(
        compute(cupy, cupy.asarray(HOST)).get(), compute(np, HOST.copy()), strict=True
    )


def test_transfers_and_waits_are_counted(simulator):
    a = cupy.asarray(HOST) + 1
    assert (simulator.transferred, simulator.waits) == (0, 0)
    a.get()
    assert (simulator.transferred, simulator.waits) == (HOST.nbytes, 1)
    cupy.flatnonzero(a)
    assert simulator.waits == 2


def test_an_index_array_out_of_range_is_no_index_error():
    with pytest.raises(SimulationError, match="wrap around"):
        cupy.zeros(3)[cupy.asarray([3])]


def test_arrays_of_another_device_are_refused():
    with cupy.cuda.Device(1):
        a = cupy.asarray(HOST)
    with pytest.raises(ValueError, match="different from the current device"):
        a.sum()


def test_memory_is_limited_and_starts_as_garbage():
    assert cupy.isnan(cupy.empty(3)).all()
    assert (cupy.empty(3, np.int32) < -1).all()
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.zeros(cupy.cuda.Device().mem_info[1])


@pytest.mark.parametrize("write", [cupy.copyto, lambda target, source: target.__iadd__(source)])
def test_cupy_misses_the_overlap_of_borrowed_arrays(write):
    a = cupy.arange(5.0)
    with pytest.raises(SimulationError, match=r"overlap|yet to read"):
        write(cupy.from_dlpack(a[1:]), cupy.from_dlpack(a[:-1]))


def test_pinned_memory_is_read_late():
    pinned = cupyx.zeros_pinned(3)
    uploaded = cupy.asarray(pinned)
    pinned[:] = 7
    assert uploaded.tolist() == [7] * 3


def test_nan_with_a_sign_sorts_first_and_subnormals_equal_zero():
    assert cupy.asarray([1.0, -np.nan, 0.0]).argsort().tolist() == [1, 2, 0]
    assert not (cupy.asarray(np.float32([1e-40])) != 0).any()
