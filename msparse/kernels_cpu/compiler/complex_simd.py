"""Operations on vectors whose lanes are the real and the imaginary parts of numbers, in turn."""

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import intp

from msparse.kernels_cpu.compiler.instructions import Elements, instruction, shuffle
from msparse.kernels_cpu.compiler.simd import Registers, load_positions


@instruction(lambda like, array, positions, _: like(like, array, positions, intp))
def gather(
    builder: IRBuilder, like: Registers, array: Elements, positions: Elements, offset: Value
) -> Registers:
    """`simd.gather` from a complex array, into registers of two numbers."""
    parts = ir.VectorType(like[0].type.element, 2)
    chosen = load_positions(builder, positions, offset, 2 * len(like))
    numbers = [builder.load(array.at(position), align=1, typ=parts) for position in chosen]
    return [shuffle(builder, range(4), *numbers[k : k + 2]) for k in range(0, len(numbers), 2)]


@instruction(lambda vector: vector(vector))
def swap_parts(builder: IRBuilder, vector: Registers) -> Registers:
    """Exchange each real part with its imaginary one."""
    swapped = [lane ^ 1 for lane in range(vector[0].type.count)]
    return [shuffle(builder, swapped, register) for register in vector]


@instruction(lambda vector: vector(vector))
def conjugate(builder: IRBuilder, vector: Registers) -> Registers:
    """Negate the imaginary parts."""
    signs = vector[0].type([1.0, -1.0] * (vector[0].type.count // 2))
    return [builder.fmul(signs, register) for register in vector]
