"""Generate machine code for AVX-512 and for NEON from the vector kernels, and inspect it.

Kernels shaped for a target's registers first run on this processor, for which LLVM splits or joins
the vectors. Their IR then goes through the target's code generator. Its output is not run.
"""

import collections
import gc
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from benchmarks.harness.command import select
from benchmarks.harness.processes import run_apart
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from stress import vector_calls as calls
from stress.toolbox_calls import solver_calls, toolbox_calls

_VECTOR_OPERATIONS = {
    "multiply-add": re.compile(r"call <(\d+) x (float|double)> @llvm\.fmuladd"),
    # Not those of a loop that LLVM vectorised by itself, which it may also make scalar again.
    "multiply": re.compile(r"fmul <(\d+) x (float|double)>(?!.*%wide\.load)"),
}


def _avx512_instruction(operation: str, nbytes: int) -> str:
    register = "zmm" if nbytes > 32 else "ymm" if nbytes > 16 else "xmm"
    return rf"{'vfmadd...' if operation == 'multiply-add' else 'vmul'}p[sd]\s.*%{register}"


def _neon_instruction(operation: str, nbytes: int) -> str:
    lanes = "(4s|2d)" if nbytes > 8 else "2s"
    return rf"{'fmla' if operation == 'multiply-add' else 'fmul'}\s+v\d+\.{lanes}"


class Target(NamedTuple):
    triple: str
    processor: str
    register_bytes: int
    instruction: Callable[[str, int], str]  # what an operation on so many bytes must become


TARGETS = {
    "avx512": Target("x86_64-unknown-linux-gnu", "skylake-avx512", 64, _avx512_instruction),
    "neon": Target("aarch64-unknown-linux-gnu", "generic", 16, _neon_instruction),
}


def quick_calls() -> Iterator[calls.Call]:
    yield from calls.vector_products(calls.banded(400, [-1, 0, 1], "float32"), are_scaled=False)
    yield next(calls.matrix_products(calls.with_row_lengths([3, 0, 9], 20, "float32"), 141))


def all_calls() -> Iterator[calls.Call]:
    for dtype in ("float32", "float64"):
        scattered = calls.uneven(30_000, 30_000, dtype)
        banded = calls.banded(6003, [-9, -1, 0, 1, 9], dtype)
        for matrix in (scattered, banded, calls.with_row_lengths(range(400), 5000, dtype)):
            yield from calls.vector_products(matrix)
        for width in (3, 7, 16, 41, 141):
            yield from calls.dense_products(calls.with_row_lengths([3, 0, 9], 20, dtype), width)
        yield from calls.dense_products(scattered, 64)
        yield from calls.matrix_products(calls.with_long_rows(dtype), 141)
        yield from calls.sparse_products(scattered)
        grouped = calls.in_groups(9, 2, dtype)
        yield from calls.vector_products(grouped)
        yield from calls.matrix_products(grouped, 41)
        yield from calls.sparse_products(grouped, calls.uneven(1201, 1201, dtype))
        yield from calls.matrix_products(
            calls.with_row_lengths([150] * 257, 521, dtype, gap=3), 141
        )
        yield from calls.grouped_products([(5, 7, 3), (67, 131, 41)], dtype)
        yield from calls.grouped_gradients([3, 0, 1], 259, 131, dtype)
        yield from calls.mixed_sparse_products(dtype)
        yield from calls.transposed_operands(101, 41, dtype)
        yield from toolbox_calls(45, dtype)
    yield from calls.matrix_products(calls.with_row_lengths([3, 0, 9], 20, "complex64"), 41)
    yield from solver_calls(45, "complex64")


def compiled_kernels() -> Iterator[tuple[str, str]]:
    """The name and IR of each kernel that has run. Those from the disk cache keep theirs too."""
    for kernel in [each for each in gc.get_objects() if type(each) is ParallelKernel]:
        name = kernel.compiled.py_func.__qualname__.removeprefix("launch_")
        for overload in kernel.compiled.overloads.values():
            yield name, str(overload.library._get_module_for_linking())


def assemble(source: str, target: Target) -> str:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.processor, opt=3, codemodel="default"
    )
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    return machine.emit_assembly(module)


def widest_operation(source: str) -> tuple[str, int] | None:
    """The vector arithmetic that a kernel asks for, and on how many bytes at once."""
    for operation, pattern in _VECTOR_OPERATIONS.items():
        vectors = [(int(lanes), element) for lanes, element in pattern.findall(source)]
        sizes = [n * (4 if element == "float" else 8) for n, element in vectors if n > 1]
        if sizes:
            return operation, max(sizes)
    return None


def check(name: str, is_quick: bool) -> str:
    """A summary, from a fresh process: no other kernels have run there, and LLVM may abort it."""
    return run_apart(name, _check, name, is_quick)


def _check(name: str, is_quick: bool) -> str:
    target = TARGETS[name]
    simd.register_bytes = lambda: target.register_bytes
    calls.verify(quick_calls() if is_quick else all_calls())
    tally = collections.Counter()
    for kernel, source in compiled_kernels():
        assembly = assemble(source, target)  # kernels with no vector arithmetic must compile too
        if wanted := widest_operation(source):
            if not re.search(instruction := target.instruction(*wanted), assembly):
                raise AssertionError(f"{name}: {kernel} has nothing like {instruction}")
            tally[wanted[0], min(wanted[1], target.register_bytes)] += 1
    if not tally["multiply-add", target.register_bytes]:
        raise AssertionError(f"{name}: no kernel fills a register")
    kinds = [f"{n} {operation} {8 * size} bits" for (operation, size), n in sorted(tally.items())]
    return f"{name}: {tally.total()} vector kernels compile: {', '.join(kinds)}"


def run(*, only: Sequence[str] = (), quick: bool = False) -> None:
    for name in select(TARGETS, only):
        print(check(name, quick), flush=True)
