"""From a kernel's LLVM IR to its machine code, and what the assembler and that code tell."""

import re
import subprocess
import tempfile
from typing import NamedTuple

from cuda.bindings import nvjitlink
from cuda.pathfinder import find_nvidia_binary_utility
from numba.cuda.cudadrv import nvvm

# Each architecture, and the one whose PTX it shares. NVVM has another optimiser from sm_100 on.
_SAME_PTX_AS = {75: 75, 80: 75, 89: 75, 90: 75, 120: 120}
ARCHITECTURES = tuple(_SAME_PTX_AS)


class Assembled(NamedTuple):
    cubin: bytes
    registers: int
    local_bytes: int  # spilled registers, and arrays that did not become registers


class Loop(NamedTuple):
    instructions: int = 0
    multiply_adds: int = 0
    vector_loads: int = 0


def ptx_of(modules, architecture):
    return nvvm.compile_ir(modules, arch=f"compute_{architecture}", opt=3).rstrip(b"\0").decode()


def ptx_for_each_architecture(modules):
    """NVVM takes longer than the assembler, so it runs only once for those that share their PTX."""
    compiled = {first: ptx_of(modules, first) for first in set(_SAME_PTX_AS.values())}
    return {
        architecture: compiled[first].replace(f".target sm_{first}", f".target sm_{architecture}")
        for architecture, first in _SAME_PTX_AS.items()
    }


def float64_instructions(ptx):
    return sorted(set(re.findall(r"(?<![\w.])\w[\w.]*\.f64[\w.]*", ptx)))


def assemble(ptx, architecture, *options):
    options = [f"-arch=sm_{architecture}", "-Xptxas=-v", "-verbose", "-no-cache", *options]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "kernel.ptx")
        nvjitlink.complete(linker)
        log = _read(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log).decode()
        cubin = _read(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
    finally:
        nvjitlink.destroy(linker)
    local_bytes = max(map(int, re.findall(r"(\d+) bytes stack frame", log)))
    return Assembled(cubin, int(re.search(r"Used (\d+) registers", log)[1]), local_bytes)


def _read(linker, get_size, get_content):
    content = bytearray(get_size(linker))
    get_content(linker, content)
    return bytes(content)


def disassemble(cubin):
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", file.name]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main_loop(cubin):
    """Of the loops that hold no other, the one with the most multiply-adds, or else the longest."""
    instructions, labels, spans = [], {}, []
    for label, instruction in re.findall(r"(?m)^(\.L\w+):|/\*\w+\*/\s+(.*);", disassemble(cubin)):
        if label:
            labels[label] = len(instructions)
            continue
        instructions.append(instruction)
        target = re.search(r"BRA.*\((\.L\w+)\)", instruction)
        start = labels.get(target and target[1])
        # The handlers of diverged warps follow the last exit, and jump back without looping.
        if start is not None and not any(it.startswith("EXIT") for it in instructions[start:]):
            spans.append((start, len(instructions)))
    loops = [
        Loop(len(body), _count(r"\b[FD]FMA", body), _count(r"LDG\S*\.128", body))
        for start, stop in spans
        if not any(start <= a and b <= stop and (a, b) != (start, stop) for a, b in spans)
        for body in [instructions[start:stop]]
    ]
    return max(loops, key=lambda loop: (loop.multiply_adds, loop.instructions), default=Loop())


def _count(pattern, instructions):
    return sum(bool(re.search(pattern, instruction)) for instruction in instructions)
