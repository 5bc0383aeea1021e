"""The simulated GPU runs correct kernels, and catches faulty ones."""

import cupy
import numpy as np
import pytest
from numba import cuda

from simulator.machine import SimulationError

pytestmark = pytest.mark.usefixtures("simulator")
ALL_LANES = 0xFFFFFFFF


def run(function, threads=64, dtype=np.int32):
    out = cupy.zeros(threads, dtype)
    cuda.jit(function)[1, threads](out)
    return out.get()


def test_groups_of_lanes_reduce_while_others_have_left():
    def add_up(out):
        total = thread = cuda.grid(1)
        if thread < 40:
            for distance in (4, 2, 1):
                total += cuda.shfl_xor_sync(0xFF << (cuda.laneid & 24), total, distance)
            out[thread] = total

    sums = np.arange(40).reshape(5, 8).sum(1)
    assert run(add_up).tolist() == [*sums.repeat(8), *[0] * 24]


def test_shuffles_stay_in_their_warp():
    def shift(out):
        thread = cuda.threadIdx.x
        first = cuda.shfl_sync(ALL_LANES, thread, 0)
        out[thread] = cuda.shfl_down_sync(ALL_LANES, thread, 1) - first

    assert run(shift).tolist() == [*range(1, 32), 31] * 2


@pytest.mark.parametrize("barrier", [True, False])
def test_shared_memory_needs_a_barrier(barrier):
    def reverse(out):
        staged = cuda.shared.array(64, np.int32)
        staged[cuda.threadIdx.x] = cuda.threadIdx.x
        if barrier:
            cuda.syncthreads()
        out[cuda.threadIdx.x] = staged[63 - cuda.threadIdx.x]

    assert (run(reverse).tolist() == list(range(63, -1, -1))) == barrier


def test_atomics_come_in_an_order_that_the_seed_decides(simulator):
    @cuda.jit
    def draw_tickets(counter, tickets):
        tickets[cuda.grid(1)] = cuda.atomic.add(counter, 0, 1)

    def tickets(seed):
        simulator.order.seed(seed)
        drawn = cupy.empty(96, np.int32)
        draw_tickets[3, 32](cupy.zeros(1, np.int32), drawn)
        return drawn.tolist()

    assert tickets(1) == tickets(1) != tickets(2)
    assert sorted(tickets(3)) == list(range(96))


def test_arithmetic_is_wide_and_silent():
    def overflow(out):
        out[0] = 100
        out[1] = out[0] * out[0] // 100
        out[2] = out[0] * 3

    def divide(out):
        out[0] = np.float32(1) / out[1]

    assert run(overflow, 3, np.int8).tolist() == [100, 100, 44]
    assert run(divide, 2, np.float32).tolist() == [np.inf, 0]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda out: cuda.laneid and cuda.syncthreads(), SimulationError, r"\[0, 32\] never"),
        (lambda out: cuda.laneid and cuda.syncwarp(), SimulationError, "never reach syncwarp"),
        (lambda out: cuda.syncwarp(0xFF), SimulationError, "outside its mask"),
        (lambda out: cuda.shfl_sync(1 << cuda.laneid, 0, 0), SimulationError, "reads lane 0"),
        (lambda out: out[cuda.grid(1) - 1], IndexError, "negative"),
        (lambda out: out[cuda.grid(1) + 1], IndexError, "out of bounds"),
        (lambda out: out[:2][2], IndexError, "out of bounds"),
        (lambda out: out[cuda.local.array(1, np.int32)[0]], IndexError, "negative"),
    ],
)
def test_a_faulty_kernel_fails_at_once(function, error, message):
    with pytest.raises(error, match=message):
        run(function)


def test_a_faulty_launch_is_refused():
    kernel, array = cuda.jit(lambda argument: None), cupy.zeros(4)
    for grid in [(0, 32), (1, 0), (1, 2048)]:
        with pytest.raises(SimulationError, match="no GPU launches"):
            kernel[grid](array)
    for argument in (None, np.zeros(4), 0.5):
        with pytest.raises(TypeError, match="a kernel takes"):
            kernel[1, 32](argument)
    with pytest.raises(SimulationError, match="contiguous"):
        kernel[1, 32](array[::2])
    with cupy.cuda.Device(1), pytest.raises(SimulationError, match="current device is 1"):
        kernel[1, 32](array)


def test_a_launch_is_recorded_with_its_device_and_stream(simulator):
    with cupy.cuda.Device(1), cupy.cuda.Stream() as stream:
        cuda.jit(lambda: None)[2, 32, cuda.external_stream(cupy.cuda.get_current_stream().ptr)]()
    assert simulator.launches == [("<lambda>", (), 2, 32, 1, stream.ptr)]
    assert cupy.cuda.get_current_stream().ptr == 0 != stream.ptr
