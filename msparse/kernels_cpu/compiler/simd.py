"""Explicit SIMD: a Numba type for floats held in vector registers, and its operations.

LLVM lowers these to AVX2, AVX-512 or NEON. They take contiguous arrays and offsets in elements,
and check no bounds.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numba
from llvmlite import ir
from llvmlite.binding import get_host_cpu_name
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

from msparse._base.arrays import Array, Scale
from msparse.kernels_cpu.compiler.access import uses_compiler
from msparse.kernels_cpu.compiler.intrinsics import (
    CACHE_LINE,
    address,
    advance,
    call_llvm,
    emit_prefetch,
    splat,
)
from msparse.kernels_cpu.compiler.jit import inlined


@functools.cache
@uses_compiler
def register_bytes() -> int:
    """The width of a vector register on the processor that Numba compiles for."""
    features = numba.config.CPU_FEATURES
    enabled = (get_host_cpu_features() if features is None else features).split(",")
    return 64 if "+avx512f" in enabled else 32 if "+avx" in enabled else 16


def processor_name() -> str:
    """The processor that Numba compiles for."""
    return numba.config.CPU_NAME or get_host_cpu_name()


class Vector(types.Type):  # type: ignore[misc]
    """`registers` registers of `lanes` floats each."""

    def __init__(self, dtype: Any, lanes: int, registers: int) -> None:
        self.dtype, self.lanes, self.registers = dtype, lanes, registers
        self.count = lanes * registers
        self.element_type = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.register_type = ir.VectorType(self.element_type, lanes)
        super().__init__(f"Vector_{dtype}_{lanes}x{registers}")

    def pack(self, builder: Any, registers: Iterable[Any]) -> Any:
        return cgutils.pack_array(builder, list(registers))

    def unpack(self, builder: Any, operand: Any) -> list[Any]:
        """The registers of a vector, or of a scalar repeated in every lane."""
        if isinstance(operand.type, ir.ArrayType):
            return cgutils.unpack_tuple(builder, operand, self.registers)
        return [splat(builder, operand, self.lanes)] * self.registers

    def multiply_add(self, builder: Any, *registers: Any) -> Any:
        name = f"llvm.fmuladd.v{self.lanes}f{self.dtype.bitwidth}"
        return call_llvm(builder, name, self.register_type, *registers)

    def pointers(self, builder: Any, start: Any, width: Any) -> list[Any]:
        """Where each register lies. The last ends at `width`, overlapping its neighbour."""
        offsets = [width.type(self.lanes * index) for index in range(self.registers - 1)]
        offsets.append(builder.sub(width, width.type(self.lanes)))
        return [advance(builder, start, self.element_type, offset) for offset in offsets]


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.register_type, vector.registers))


def select_lanes(builder: Any, register: Any, lanes: Iterable[int]) -> Any:
    chosen = list(lanes)
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(chosen)), chosen)
    return builder.shuffle_vector(register, register, mask)


def _load_register(builder: Any, pointer: Any, like: Vector) -> Any:
    """One load, even of three or seven lanes: a mask keeps it from reading past them."""
    lanes, element = like.lanes, like.element_type
    whole = ir.VectorType(element, 1 << (lanes - 1).bit_length())
    if whole.count == lanes:
        return builder.load(pointer, align=1, typ=whole)
    mask = ir.VectorType(cgutils.bool_t, whole.count)([k < lanes for k in range(whole.count)])
    name = f"llvm.masked.load.v{whole.count}{element.intrinsic_name}.p0"
    operands = pointer, cgutils.int32_t(1), mask, whole(None)
    return select_lanes(builder, call_llvm(builder, name, whole, *operands), range(lanes))


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, lanes: Any, registers: Any) -> Any:
    """A vector of zeros in the dtype of `array`, or of its parts. Its shape must be constant."""
    dtype = getattr(array.dtype, "underlying_float", array.dtype)
    vector = Vector(dtype, lanes.literal_value, registers.literal_value)

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return context.get_constant_null(vector)

    return vector(array, lanes, registers), generate


@intrinsic
def load(_: Any, like: Any, array: Any, offset: Any, width: Any) -> Any:
    """`array[offset:offset + width]` as a vector shaped `like` another.

    `width` may fall short of the vector by up to a register, but is at least one register.
    """

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        start = address(context, builder, array, *operands[1:3])
        pointers = like.pointers(builder, start, operands[3])
        return like.pack(builder, (_load_register(builder, each, like) for each in pointers))

    return like(like, array, types.intp, types.intp), generate


@intrinsic
def prefetch(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache lines that `load` would read. An offset out of bounds is harmless."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        start = address(context, builder, array, *operands[1:])
        for step in range(0, like.count, 8 * CACHE_LINE // like.dtype.bitwidth):
            emit_prefetch(builder, advance(builder, start, like.element_type, cgutils.intp_t(step)))

    return types.void(like, array, types.intp), generate


@intrinsic
def store(_: Any, vector: Any, array: Any, offset: Any, width: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        start = address(context, builder, array, *operands[1:3])
        pointers = vector.pointers(builder, start, operands[3])
        for register, pointer in zip(vector.unpack(builder, operands[0]), pointers, strict=True):
            builder.store(register, pointer, align=1)

    return types.void(vector, array, types.intp, types.intp), generate


@intrinsic
def stream(_: Any, vector: Any, array: Any, offset: Any, width: Any) -> Any:
    """`store` past the cache, which spares reading the old content. Registers must be aligned."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        start = address(context, builder, array, *operands[1:3])
        pointers = vector.pointers(builder, start, operands[3])
        alignment = math.gcd(vector.lanes * vector.dtype.bitwidth // 8, CACHE_LINE)
        hint = builder.module.add_metadata([cgutils.int32_t(1)])
        for register, pointer in zip(vector.unpack(builder, operands[0]), pointers, strict=True):
            builder.store(register, pointer, align=alignment).set_metadata("nontemporal", hint)

    return types.void(vector, array, types.intp, types.intp), generate


@intrinsic(prefer_literal=True)
def transpose(_: Any, size: Any, source: Any, origin: Any, target: Any, destination: Any) -> Any:
    """Transpose a square block, whose `size` is a constant power of two, of any plain dtype.

    `origin` and `destination` each hold the block's offset and the step between its rows.
    """
    count = size.literal_value

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        def pointers(kind: Any, array: Any, place: Any) -> list[Any]:
            offset, step = cgutils.unpack_tuple(builder, place)
            rows = (builder.add(offset, builder.mul(step, step.type(k))) for k in range(count))
            return [address(context, builder, kind, array, row) for row in rows]

        def interleave(upper: Any, lower: Any, first: int) -> Any:
            lanes = [first + lane // 2 + lane % 2 * count for lane in range(count)]
            return builder.shuffle_vector(
                upper, lower, ir.VectorType(cgutils.int32_t, count)(lanes)
            )

        row = ir.VectorType(context.get_data_type(source.dtype), count)
        rows = [builder.load(each, align=1, typ=row) for each in pointers(source, *operands[1:3])]
        for _ in range(count.bit_length() - 1):  # each is a perfect shuffle of all elements
            pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
            rows = [interleave(*pair, first) for pair in pairs for first in (0, count // 2)]
        for column, pointer in zip(rows, pointers(target, *operands[3:]), strict=True):
            builder.store(column, pointer, align=1)

    place = types.UniTuple(types.intp, 2)
    return types.void(size, source, place, target, place), generate


def load_positions(builder: Any, pointer: Any, bits: int, count: int) -> Iterator[Any]:
    """Non-negative integers as 64-bit values, two to a load: loads are what limit a gather."""
    both = ir.IntType(2 * bits)
    for index in range(count // 2):
        pair = builder.load(
            advance(builder, pointer, both, cgutils.intp_t(index)), align=1, typ=both
        )
        for half in (pair, builder.lshr(pair, pair.type(bits))):  # little-endian
            yield builder.zext(builder.trunc(half, ir.IntType(bits)), cgutils.intp_t)


@intrinsic
def gather(_: Any, like: Any, array: Any, positions: Any, offset: Any) -> Any:
    """`array[positions[offset + lane]]` for each lane of a vector shaped `like` another.

    Plain loads, since the gather instruction is slower on AMD and on patched Intel processors.
    """

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        source = address(context, builder, array, operands[1], cgutils.intp_t(0))
        first_position = address(context, builder, positions, *operands[2:])
        loaded = load_positions(builder, first_position, positions.dtype.bitwidth, like.count)
        registers = [like.register_type(None)] * like.registers
        for index, position in enumerate(loaded):
            pointer = advance(builder, source, like.element_type, position)
            element = builder.load(pointer, typ=like.element_type)
            register, lane = divmod(index, like.lanes)
            place = cgutils.int32_t(lane)
            registers[register] = builder.insert_element(registers[register], element, place)
        return like.pack(builder, registers)

    return like(like, array, positions, types.intp), generate


@intrinsic
def multiply_add(_: Any, factor: Any, vector: Any, total: Any) -> Any:
    """`factor * vector + total`, where `factor` is a vector or a scalar."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        triples = zip(*(total.unpack(builder, operand) for operand in operands), strict=True)
        return total.pack(builder, (total.multiply_add(builder, *triple) for triple in triples))

    return total(factor if isinstance(factor, Vector) else total.dtype, total, total), generate


@intrinsic
def multiply(_: Any, factor: Any, vector: Any) -> Any:
    """A scalar times a vector."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        factors, registers = (vector.unpack(builder, operand) for operand in operands)
        return vector.pack(builder, map(builder.fmul, factors, registers))

    return vector(vector.dtype, vector), generate


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    """The sum of two vectors."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return left.pack(builder, map(builder.fadd, *(left.unpack(builder, it) for it in operands)))

    return left(left, left), generate


@intrinsic
def divide(_: Any, vector: Any, divisor: Any) -> Any:
    """A vector over a scalar."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        registers, divisors = (vector.unpack(builder, operand) for operand in operands)
        return vector.pack(builder, map(builder.fdiv, registers, divisors))

    return vector(vector, vector.dtype), generate


@intrinsic
def filled(_: Any, like: Any, number: Any) -> Any:
    """`number` in every lane of a vector shaped `like` another."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return like.pack(builder, like.unpack(builder, operands[1]))

    return like(like, like.dtype), generate


@intrinsic
def maximum(_: Any, best: Any, rival: Any) -> Any:
    """The larger in each lane: `best` in a tie, and NaN if either is."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        def larger(old: Any, new: Any) -> Any:
            ordered = builder.select(builder.fcmp_ordered(">", new, old), new, old)
            # Setting every bit makes a NaN, and is cheaper than a blend.
            bits = ir.VectorType(ir.IntType(best.dtype.bitwidth), best.lanes)
            is_nan = builder.sext(builder.fcmp_unordered("uno", new, new), bits)
            return builder.bitcast(builder.or_(builder.bitcast(ordered, bits), is_nan), new.type)

        return best.pack(builder, map(larger, *(best.unpack(builder, each) for each in operands)))

    return best(best, best), generate


def _add_up(builder: Any, registers: list[Any]) -> Any:
    total = functools.reduce(builder.fadd, registers)
    while (half := total.type.count // 2) > 0:
        low, high = range(half), range(half, 2 * half)
        total = builder.fadd(*(select_lanes(builder, total, part) for part in (low, high)))
    return builder.extract_element(total, cgutils.int32_t(0))


@intrinsic
def add_lanes(_: Any, vector: Any) -> Any:
    """The sum of all lanes, added pairwise."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return _add_up(builder, vector.unpack(builder, operands[0]))

    return vector.dtype(vector), generate


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    """The sum of the products of all lanes, in two chains of multiply-adds."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        pairs = list(zip(*(left.unpack(builder, operand) for operand in operands), strict=True))
        totals = [builder.fmul(*pair) for pair in pairs[:2]]
        for index, pair in enumerate(pairs[2:]):
            totals[index % 2] = left.multiply_add(builder, *pair, totals[index % 2])
        return _add_up(builder, totals)

    return left.dtype(left, left), generate


@intrinsic
def lanes(_: Any, vector: Any) -> Any:
    """All lanes, as a tuple."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        places = itertools.product(vector.unpack(builder, operands[0]), range(vector.lanes))
        numbers = [builder.extract_element(each, cgutils.int32_t(lane)) for each, lane in places]
        return cgutils.pack_array(builder, numbers)

    return types.UniTuple(vector.dtype, vector.count)(vector), generate


@intrinsic
def has_nan(_: Any, vector: Any) -> Any:
    """Whether any lane of one or two registers is NaN."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        registers = vector.unpack(builder, operands[0])
        is_nan = builder.fcmp_unordered("uno", registers[0], registers[-1])
        return cgutils.is_true(builder, builder.bitcast(is_nan, ir.IntType(vector.lanes)))

    return types.boolean(vector), generate


@inlined
def store_scaled(
    out: Array, offset: int, width: int, totals: Any, scale: Scale, streams: bool = False
) -> None:
    """Store `alpha * totals + beta * out`, without reading `out` if beta is 0."""
    if scale is not None:
        alpha, beta = scale
        totals = multiply(alpha, totals)
        if beta != 0:
            totals = multiply_add(beta, load(totals, out, offset, width), totals)
    if scale is None and streams:
        stream(totals, out, offset, width)
    else:
        store(totals, out, offset, width)
