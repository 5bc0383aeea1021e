"""Operations on vectors whose lanes are the real and the imaginary parts of numbers, in turn."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from msparse.kernels_cpu.compiler.intrinsics import address
from msparse.kernels_cpu.compiler.simd import load_positions, select_lanes


@intrinsic
def gather(_: Any, like: Any, array: Any, positions: Any, offset: Any) -> Any:
    """`simd.gather` from a complex array, into registers of two numbers."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        first, pair = (
            address(context, builder, positions, *operands[2:]),
            ir.VectorType(like.element_type, 2),
        )
        numbers = [
            builder.load(address(context, builder, array, operands[1], position), align=1, typ=pair)
            for position in load_positions(
                builder, first, positions.dtype.bitwidth, like.count // 2
            )
        ]
        both = ir.VectorType(cgutils.int32_t, 4)([0, 1, 2, 3])
        couples = zip(numbers[::2], numbers[1::2], strict=True)
        return like.pack(builder, (builder.shuffle_vector(*couple, both) for couple in couples))

    return like(like, array, positions, types.intp), generate


@intrinsic
def swap_parts(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        swapped, registers = (
            [lane ^ 1 for lane in range(vector.lanes)],
            vector.unpack(builder, operands[0]),
        )
        return vector.pack(builder, (select_lanes(builder, each, swapped) for each in registers))

    return vector(vector), generate


@intrinsic
def conjugate(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        signs = vector.register_type([1.0, -1.0] * (vector.lanes // 2))
        return vector.pack(
            builder, (builder.fmul(signs, each) for each in vector.unpack(builder, operands[0]))
        )

    return vector(vector), generate
