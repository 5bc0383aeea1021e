"""The checks on compiled kernels do find what they look for."""

import numpy as np
import pytest
from numba.cuda import types

from msparse.kernels_cuda.compiler.intrinsics import registers
from msparse.kernels_cuda.compiler.launching import Kernel
from msparse.kernels_cuda.runtime import cuda, device_function
from ptx.toolchain import assemble, float64_instructions, main_loop


def ptx_of(function):
    return cuda.compile_ptx(function, (types.CPointer(types.float32), types.int64), cc=(9, 0))[0]


@pytest.mark.parametrize(("factor", "widens"), [(np.float32(0.1), False), (0.1, True)])
def test_a_python_float_shows_as_float64(factor, widens):
    def scale(values, count):
        values[count] *= factor

    assert bool(float64_instructions(ptx_of(scale))) == widens


def test_loops_are_counted_and_too_few_registers_show():
    def mix(values, count):
        sums = registers(np.float32, 32)
        for slot in range(32):
            sums[slot] = 0
        for row in range(count):
            for slot in range(32):
                sums[slot] += values[32 * row + slot] * values[row]
        for slot in range(32):
            values[slot] = sums[slot]

    code = assemble(ptx_of(mix), 90)
    loop = main_loop(code.cubin)
    assert (code.local_bytes, loop.vector_loads, loop.multiply_adds % 32) == (0, 0, 0)
    assert code.registers > 32
    assert loop.instructions > 2 * loop.multiply_adds > 0
    assert assemble(ptx_of(mix), 90, "-maxrregcount=24").local_bytes > 0


def test_no_link_time_optimisation_changes_the_inspected_code():
    for jitted in Kernel(lambda: None).jitted, device_function(lambda: None):
        assert jitted.targetoptions["lto"] is False
