import re
from pathlib import Path

from simulator import record

from msparse import kernels_cuda
from ptx.toolchain import assemble, float64_instructions, main_loop, ptx_of


def test_it_stays_in_registers_and_has_no_needless_float64(compiled, record_property):
    for architecture in (80, 90):
        ptx = ptx_of(compiled.modules, architecture)
        code = assemble(ptx, architecture)
        assert code.local_bytes == 0, f"local memory on sm_{architecture}"
        if not re.search("float64|complex128", compiled.description):
            assert float64_instructions(ptx) == []
    record_property("row", (compiled.description, code.registers, *main_loop(code.cubin)))


def test_mm_at_64_columns_takes_at_most_60_instructions_for_16_multiply_adds():
    kernels = map(record.load, record.names())
    wanted = r"mm\(.*Pieces\(int32\*.*Terms\(float32\*, int32\*, float32\*.*adjacent=4 .*lanes=16"
    found = [it for it in kernels if re.match(wanted, it.description)]
    assert found
    for kernel in found:
        loop = main_loop(assemble(ptx_of(kernel.modules, 90), 90).cubin)
        assert loop.multiply_adds == 4 * loop.vector_loads >= 16
        assert loop.instructions / loop.multiply_adds <= 60 / 16


def test_the_simulated_tests_reach_every_kernel():
    sources = (path.read_text() for path in Path(kernels_cuda.__file__).parent.rglob("*.py"))
    defined = {name for source in sources for name in re.findall(r"@Kernel\s+def (\w+)", source)}
    assert {record.load(name).description.partition("(")[0] for name in record.names()} == defined
