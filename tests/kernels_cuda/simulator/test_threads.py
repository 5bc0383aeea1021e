"""The simulated GPU runs correct kernels, and catches faulty ones."""

import cupy
import numpy as np
import pytest

from msparse.kernels_cuda.compiler.intrinsics import atomic_add, copy_vector, shared
from msparse.kernels_cuda.compiler.launching import Kernel
from msparse.kernels_cuda.runtime import cuda
from simulator.machine import SimulationError, activity

pytestmark = pytest.mark.usefixtures("simulator", "empty_kernel_cache")
ALL_LANES = 0xFFFFFFFF


def run(function, constants=()):
    out, kernel = cupy.zeros(64, np.int32), Kernel(function)
    kernel.constants = constants
    try:
        kernel.launch(64, out, block=64, shared=256)
    finally:
        activity.raise_faults()
    return out.tolist()


def test_groups_of_lanes_reduce_while_others_have_left():
    def add_up(out):
        total = thread = cuda.grid(1)
        if thread < 40:
            for distance in (4, 2, 1):
                total += cuda.shfl_sync(0xFF << (cuda.laneid & 24), total, cuda.laneid ^ distance)
            out[thread] = total

    assert run(add_up) == [*np.arange(40).reshape(5, 8).sum(1).repeat(8), *[0] * 24]


def test_shared_memory_needs_a_barrier():
    def reverse(out):
        shared(np.int32, 0)[cuda.threadIdx.x] = cuda.threadIdx.x
        if barrier:
            cuda.syncthreads()
        out[cuda.threadIdx.x] = shared(np.int32, 0)[63 - cuda.threadIdx.x]

    barrier = True
    assert run(reverse, (barrier,)) == list(range(63, -1, -1))
    barrier = False
    with pytest.raises(SimulationError, match="race"):
        run(reverse, (barrier,))


def test_atomics_come_in_an_order_that_the_seed_decides():
    def draw_tickets(out):
        if cuda.threadIdx.x:
            out[cuda.threadIdx.x] = atomic_add(out, 0, 1)

    def tickets(seed):
        activity.order.seed(seed)
        return run(draw_tickets)

    assert tickets(1) == tickets(1) != tickets(2)
    assert sorted(tickets(3)) == list(range(64))


def skips_a_barrier(out):
    if cuda.laneid:
        cuda.syncthreads()


def leaves_its_mask(out):
    cuda.syncwarp(0xFF)


def reads_an_absent_lane(out):
    out[cuda.grid(1)] = cuda.shfl_sync(1 << cuda.laneid, 0, 0)


def reads_before_an_array(out):
    if cuda.grid(1) == 0:
        out[0] = out[cuda.grid(1) - 1]


def writes_past_an_array(out):
    out[cuda.grid(1) + 1] = 0


def counts_past_shared_memory(out):
    atomic_add(shared(np.int32, 0), 64, 1)


def loads_a_misaligned_vector(out):
    copy_vector(out, 0, out, 5, 4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (skips_a_barrier, "deadlock"),
        (leaves_its_mask, "outside its mask"),
        (reads_an_absent_lane, "reads a lane outside"),
        (reads_before_an_array, "out of bounds"),
        (writes_past_an_array, "out of bounds"),
        (counts_past_shared_memory, "out of bounds"),
        (loads_a_misaligned_vector, "misaligned"),
    ],
)
def test_a_faulty_kernel_fails_at_once(function, message):
    with pytest.raises(SimulationError, match=message):
        run(function)
