"""The checks on compiled kernels do find what they look for."""

import numpy as np
import pytest
from numba import cuda

from msparse.kernels_cuda import runtime
from ptx.toolchain import ARCHITECTURES, compile_kernel, float64_instructions, spilled_bytes

VECTOR = [("float32", 1)]


@pytest.mark.parametrize(("factor", "widens"), [(np.float32(0.1), False), (0.1, True)])
def test_a_python_float_shows_as_float64(factor, widens):
    @runtime.kernel
    def scale(values):
        values[cuda.grid(1)] *= factor

    for cc, ptx in compile_kernel(scale, VECTOR).items():
        assert ".target sm_{}{}".format(*cc) in ptx
        assert bool(float64_instructions(ptx)) == widens


def test_too_few_registers_show_as_spills():
    @runtime.kernel
    def mix(values):
        sums = cuda.local.array(32, np.float32)
        for slot in range(32):
            sums[slot] = 0
        for row in range(len(values) // 32):
            for slot in range(32):
                sums[slot] += values[32 * row + slot]
        for slot in range(32):
            values[slot] = sums[slot]

    cc = ARCHITECTURES[-1]
    ptx = compile_kernel(mix, VECTOR)[cc]
    assert spilled_bytes(ptx, cc) == 0
    assert spilled_bytes(ptx, cc, "-maxrregcount=24") > 0
