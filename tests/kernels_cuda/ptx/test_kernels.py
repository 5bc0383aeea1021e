import re
from pathlib import Path

import pytest
from simulator import record

from msparse import kernels_cuda
from ptx.toolchain import (
    assemble,
    float64_instructions,
    main_loop,
    ptx_for_each_architecture,
    ptx_of,
)

MM = r"mm\(.*Pieces\(int32\*.*Terms\(float32\*, int32\*, float32\*.*adjacent=4 .*lanes=16"
SDDMM = r"sddmm\(Cells\(int32\*.*float32\*, int64, none.*adjacent=4 lanes=8"


def matching(pattern):
    found = [it for it in map(record.load, record.names()) if re.match(pattern, it.description)]
    assert found
    return found


def main_loops(pattern, architecture):
    for kernel in matching(pattern):
        code = assemble(ptx_of(kernel.modules, architecture), architecture)
        assert code.local_bytes == 0
        yield main_loop(code.cubin)


def test_it_stays_in_registers_and_has_no_needless_float64(compiled, record_property):
    registers = []
    for architecture, ptx in ptx_for_each_architecture(compiled.modules).items():
        code = assemble(ptx, architecture)
        assert code.local_bytes == 0, f"local memory on sm_{architecture}"
        if not re.search("float64|complex128", compiled.description):
            assert float64_instructions(ptx) == []
        registers.append(code.registers)
    record_property("row", (compiled.description, *registers))


def test_sm_75_and_sm_90_share_their_ptx():
    """The test above rests on this. One version of each kernel is compared."""
    kernels = map(record.load, record.names())
    for kernel in {it.description.partition("(")[0]: it for it in kernels}.values():
        first, last = (ptx_of(kernel.modules, architecture) for architecture in (75, 90))
        assert first.replace(".target sm_75", ".target sm_90") == last, kernel.description


@pytest.mark.parametrize("architecture", [90, 120])
def test_mm_at_64_columns_takes_at_most_60_instructions_for_16_multiply_adds(architecture):
    for loop in main_loops(MM, architecture):
        assert loop.multiply_adds == 4 * loop.vector_loads >= 16
        assert loop.instructions / loop.multiply_adds <= 60 / 16


@pytest.mark.parametrize("architecture", [90, 120])
def test_sddmm_at_64_columns_reads_both_rows_in_128_bit_loads(architecture):
    for loop in main_loops(SDDMM, architecture):
        assert loop.multiply_adds == 2 * loop.vector_loads >= 32


@pytest.mark.parametrize("architecture", [90, 100, 120])
def test_most_instructions_in_the_loop_of_grouped_gemm_are_multiply_adds(architecture):
    for loop in main_loops(r"multiply_tiles\(", architecture):
        assert 2 * loop.multiply_adds > loop.instructions


def test_the_simulated_tests_reach_every_kernel():
    sources = (path.read_text() for path in Path(kernels_cuda.__file__).parent.rglob("*.py"))
    defined = {name for source in sources for name in re.findall(r"@Kernel\s+def (\w+)", source)}
    assert {record.load(name).description.partition("(")[0] for name in record.names()} == defined
