"""Explicit SIMD: a Numba type for floats held in vector registers, and its operations.

LLVM lowers these to AVX2, AVX-512 or NEON. They take contiguous arrays and offsets in elements,
and check no bounds.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import TypeAlias

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import boolean, intp, types, void
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import models, register_model

from msparse._base.arrays import Array, Scale
from msparse.kernels_cpu.compiler.access import uses_compiler
from msparse.kernels_cpu.compiler.instructions import (
    WORD,
    Elements,
    advance,
    call_llvm,
    emit_prefetch,
    float_bits,
    instruction,
    load_masked,
    shuffle,
    splat,
)
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE
from msparse.kernels_cpu.compiler.jit import inlined
from msparse.kernels_cpu.compiler.target import features_in_use, processor

Registers: TypeAlias = list[Value]  # a `Vector` as an operand of an instruction
_PLACE = types.UniTuple(intp, 2)


@functools.cache
@uses_compiler
def register_bytes() -> int:
    """The width of a vector register on the processor that Numba compiles for."""
    enabled = features_in_use(*processor())
    return 64 if "+avx512f" in enabled else 32 if "+avx" in enabled else 16


class Vector(types.Type):  # type: ignore[misc]
    """`registers` registers of `lanes` floats each."""

    def __init__(self, dtype: types.Float, lanes: int, registers: int) -> None:
        self.dtype, self.lanes, self.registers = dtype, lanes, registers
        self.count = lanes * registers
        super().__init__(f"Vector_{dtype}_{lanes}x{registers}")

    @property
    def register(self) -> "Vector":
        return Vector(self.dtype, self.lanes, 1)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        register = ir.VectorType(manager[vector.dtype].get_value_type(), vector.lanes)
        super().__init__(manager, vector, ir.ArrayType(register, vector.registers))


def _spread(builder: IRBuilder, number: Value, like: Registers) -> Registers:
    return [splat(builder, number, like[0].type.count)] * len(like)


def _pointers(builder: IRBuilder, like: Registers, start: Value, width: Value) -> list[Value]:
    """Where each register lies. The last ends at `width`, overlapping its neighbour."""
    lanes, element = like[0].type.count, like[0].type.element
    offsets = [WORD(lanes * index) for index in range(len(like) - 1)]
    offsets.append(builder.sub(width, WORD(lanes)))
    return [advance(builder, start, element, offset) for offset in offsets]


def _load_register(builder: IRBuilder, pointer: Value, kind: ir.VectorType) -> Value:
    """One load, even of three or seven lanes: a mask keeps it from reading past them."""
    whole = ir.VectorType(kind.element, 1 << (kind.count - 1).bit_length())
    if whole.count == kind.count:
        return builder.load(pointer, align=1, typ=whole)
    mask = ir.VectorType(cgutils.bool_t, whole.count)([k < kind.count for k in range(whole.count)])
    return shuffle(builder, range(kind.count), load_masked(builder, pointer, whole, mask))


def _multiply_add(builder: IRBuilder, left: Value, right: Value, total: Value) -> Value:
    name = f"llvm.fmuladd.v{total.type.count}{total.type.element.intrinsic_name}"
    return call_llvm(builder, name, total.type, left, right, total)


def _zeros_signature(
    array: types.Array, lanes: types.IntegerLiteral, registers: types.IntegerLiteral
) -> Signature:
    dtype = getattr(array.dtype, "underlying_float", array.dtype)
    return Vector(dtype, lanes.literal_value, registers.literal_value)(array, lanes, registers)


@instruction(_zeros_signature, takes_constants=True)
def zeros(builder: IRBuilder, array: Elements, lanes: int, registers: int) -> Registers:
    """A vector of zeros in the dtype of `array`, or of its real part."""
    element, *_ = getattr(array.element, "elements", [array.element])
    return [ir.VectorType(element, lanes)(None)] * registers


@instruction(lambda like, _: like(like, like.dtype))
def filled(builder: IRBuilder, like: Registers, number: Value) -> Registers:
    """`number` in every lane of a vector shaped `like` another."""
    return _spread(builder, number, like)


@instruction(lambda like, _: like(like, types.UniTuple(like.dtype, like.lanes)))
def of(builder: IRBuilder, like: Registers, numbers: list[Value]) -> Registers:
    """A tuple's numbers in the lanes of one register, which is shaped `like` another."""
    register = like[0]
    for lane, number in enumerate(numbers):
        register = builder.insert_element(register, number, cgutils.int32_t(lane))
    return [register]


@instruction(lambda like, array, *_: like(like, array, intp, intp))
def load(
    builder: IRBuilder, like: Registers, array: Elements, offset: Value, width: Value
) -> Registers:
    """`array[offset:offset + width]` as a vector shaped `like` another.

    `width` may fall short of the vector by up to a register, but is at least one register.
    """
    pointers = _pointers(builder, like, array.at(offset), width)
    return [_load_register(builder, pointer, like[0].type) for pointer in pointers]


@instruction(lambda like, array, _: void(like, array, intp))
def prefetch(builder: IRBuilder, like: Registers, array: Elements, offset: Value) -> None:
    """Start loading the cache lines that `load` would read. An offset out of bounds is harmless."""
    start, register = array.at(offset), like[0].type
    nbytes = len(like) * register.count * float_bits(register.element) // 8
    for step in range(0, nbytes, CACHE_LINE):
        emit_prefetch(builder, advance(builder, start, cgutils.int8_t, WORD(step)))


@instruction(lambda vector, array, *_: void(vector, array, intp, intp))
def store(
    builder: IRBuilder, vector: Registers, array: Elements, offset: Value, width: Value
) -> None:
    """The reverse of `load`."""
    pointers = _pointers(builder, vector, array.at(offset), width)
    for register, pointer in zip(vector, pointers, strict=True):
        builder.store(register, pointer, align=1)


@instruction(lambda vector, array, *_: void(vector, array, intp, intp))
def stream(
    builder: IRBuilder, vector: Registers, array: Elements, offset: Value, width: Value
) -> None:
    """`store` past the cache, which spares reading the old content. Registers must be aligned."""
    pointers = _pointers(builder, vector, array.at(offset), width)
    alignment = math.gcd(vector[0].type.count * array.bits // 8, CACHE_LINE)
    hint = builder.module.add_metadata([cgutils.int32_t(1)])
    for register, pointer in zip(vector, pointers, strict=True):
        builder.store(register, pointer, align=alignment).set_metadata("nontemporal", hint)


def _rows(builder: IRBuilder, size: int, array: Elements, at: list[Value]) -> list[Value]:
    """The pointers to a block's rows. `at` holds its offset and the step between them."""
    offset, step = at
    return [array.at(builder.add(offset, builder.mul(step, WORD(k)))) for k in range(size)]


def _load_square(builder: IRBuilder, size: int, array: Elements, at: list[Value]) -> Registers:
    """The columns of a square block."""
    kind, half = ir.VectorType(array.element, size), size // 2
    rows = [builder.load(row, align=1, typ=kind) for row in _rows(builder, size, array, at)]
    halves = [[first + k // 2 + k % 2 * size for k in range(size)] for first in (0, half)]
    for _ in range(size.bit_length() - 1):  # each is a perfect shuffle of all elements
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [shuffle(builder, chosen, *pair) for pair in pairs for chosen in halves]
    return rows


@instruction(
    lambda size, source, _, target, __: void(size, source, _PLACE, target, _PLACE),
    takes_constants=True,
)
def transpose(
    builder: IRBuilder, size: int, source: Elements, at: list[Value], out: Elements, to: list[Value]
) -> None:
    """Transpose a square block, whose `size` is a power of two, of any plain dtype.

    `at` and `to` each hold the block's offset and the step between its rows.
    """
    columns = _load_square(builder, size, source, at)
    for column, pointer in zip(columns, _rows(builder, size, out, to), strict=True):
        builder.store(column, pointer, align=1)


@instruction(lambda like, array, *_: like(like, array, intp, intp))
def load_transposed(
    builder: IRBuilder, like: Registers, array: Elements, offset: Value, step: Value
) -> Registers:
    """A square block whose rows lie `step` apart, with a column in each register."""
    return _load_square(builder, len(like), array, [offset, step])


def load_positions(
    builder: IRBuilder, positions: Elements, offset: Value, count: int
) -> Iterator[Value]:
    """Non-negative integers as 64-bit values, two to a load: loads are what limit a gather."""
    start, both = positions.at(offset), ir.IntType(2 * positions.bits)
    for index in range(count // 2):
        pair = builder.load(advance(builder, start, both, WORD(index)), align=1, typ=both)
        for half in (pair, builder.lshr(pair, both(positions.bits))):  # little-endian
            yield builder.zext(builder.trunc(half, positions.element), WORD)


@instruction(lambda like, array, positions, _: like(like, array, positions, intp))
def gather(
    builder: IRBuilder, like: Registers, array: Elements, positions: Elements, offset: Value
) -> Registers:
    """`array[positions[offset + lane]]` for each lane of a vector shaped `like` another.

    It uses plain loads, as the gather instruction is slower on AMD and on patched Intel processors.
    """
    kind = like[0].type
    registers = [kind(None)] * len(like)
    chosen = load_positions(builder, positions, offset, len(like) * kind.count)
    for k, position in enumerate(chosen):
        element = builder.load(array.at(position), typ=kind.element)
        number, lane = k // kind.count, cgutils.int32_t(k % kind.count)
        registers[number] = builder.insert_element(registers[number], element, lane)
    return registers


@instruction(lambda like, array, positions, _: like(like, array, positions, intp))
def load_each(
    builder: IRBuilder, like: Registers, array: Elements, positions: Elements, offset: Value
) -> Registers:
    """Fill register `k` from `array[positions[offset + k]]` on."""
    starts = load_positions(builder, positions, offset, len(like))
    return [builder.load(array.at(start), align=1, typ=like[0].type) for start in starts]


@instruction(lambda like, array, _, places, __: like(like, array, intp, places, intp))
def pick(
    builder: IRBuilder,
    like: Registers,
    array: Elements,
    start: Value,
    places: Elements,
    offset: Value,
) -> Registers:
    """`array[start + places[offset + lane]]` for each lane of an AVX-512 register of float32.

    It reads two registers' worth of `array` from `start` on, and every place must lie within those.
    """
    kind = like[0].type
    low, high = (
        builder.load(array.at(builder.add(start, WORD(skip))), align=1, typ=kind)
        for skip in (0, kind.count)
    )
    narrow = builder.load(places.at(offset), align=1, typ=ir.VectorType(places.element, kind.count))
    chosen = builder.zext(narrow, ir.VectorType(ir.IntType(array.bits), kind.count))
    return [call_llvm(builder, "llvm.x86.avx512.vpermi2var.ps.512", kind, low, chosen, high)]


def _multiply_add_signature(factor: types.Type, vector: Vector, total: Vector) -> Signature:
    return total(total if isinstance(factor, Vector) else total.dtype, total, total)


@instruction(_multiply_add_signature)
def multiply_add(
    builder: IRBuilder, factor: Registers | Value, vector: Registers, total: Registers
) -> Registers:
    """`factor * vector + total`, where `factor` is a vector or a scalar."""
    factors = factor if isinstance(factor, list) else _spread(builder, factor, total)
    return [_multiply_add(builder, *triple) for triple in zip(factors, vector, total, strict=True)]


@instruction(lambda factors, vector, totals: totals(factors, vector, totals))
def multiply_add_each(
    builder: IRBuilder, factors: list[Value], vector: Registers, totals: list[Value]
) -> list[Value]:
    """`factor * vector + total` for two tuples. It needs one register of `vector` at a time."""
    spread = [splat(builder, factor, vector[0].type.count) for factor in factors]
    sums = [cgutils.unpack_tuple(builder, total) for total in totals]
    for k, register in enumerate(vector):
        for factor, own in zip(spread, sums, strict=True):
            own[k] = _multiply_add(builder, factor, register, own[k])
    return [cgutils.pack_array(builder, own) for own in sums]


@instruction(lambda _, vector: vector(vector.dtype, vector))
def multiply(builder: IRBuilder, factor: Value, vector: Registers) -> Registers:
    """A scalar times a vector."""
    return list(map(builder.fmul, _spread(builder, factor, vector), vector))


@instruction(lambda left, _: left(left, left))
def add(builder: IRBuilder, left: Registers, right: Registers) -> Registers:
    """The sum of two vectors."""
    return list(map(builder.fadd, left, right))


@instruction(lambda vector, _: vector(vector, vector.dtype))
def divide(builder: IRBuilder, vector: Registers, divisor: Value) -> Registers:
    """A vector over a scalar."""
    return list(map(builder.fdiv, vector, _spread(builder, divisor, vector)))


@instruction(lambda best, _: best(best, best))
def maximum(builder: IRBuilder, best: Registers, rival: Registers) -> Registers:
    """The larger in each lane: `best` in a tie, and NaN if either is."""

    def larger(old: Value, new: Value) -> Value:
        ordered = builder.select(builder.fcmp_ordered(">", new, old), new, old)
        # Setting every bit makes a NaN, and is cheaper than a blend.
        bits = ir.VectorType(ir.IntType(float_bits(new.type.element)), new.type.count)
        is_nan = builder.sext(builder.fcmp_unordered("uno", new, new), bits)
        return builder.bitcast(builder.or_(builder.bitcast(ordered, bits), is_nan), new.type)

    return list(map(larger, best, rival))


def _add_up(builder: IRBuilder, registers: Registers) -> Value:
    total = functools.reduce(builder.fadd, registers)
    while (half := total.type.count // 2) > 0:
        low, high = range(half), range(half, 2 * half)
        total = builder.fadd(shuffle(builder, low, total), shuffle(builder, high, total))
    return builder.extract_element(total, cgutils.int32_t(0))


@instruction(lambda vector: vector.dtype(vector))
def add_lanes(builder: IRBuilder, vector: Registers) -> Value:
    """The sum of all lanes, added pairwise."""
    return _add_up(builder, vector)


@instruction(lambda vector: vector.register(vector))
def add_registers(builder: IRBuilder, vector: Registers) -> Registers:
    """The sum of all registers, added in the order in which `add_lanes` adds lanes."""
    while half := len(vector) // 2:
        vector = list(map(builder.fadd, vector[:half], vector[half:]))
    return vector


@instruction(lambda vector: types.UniTuple(vector.register, vector.registers)(vector))
def split(builder: IRBuilder, vector: Registers) -> list[Value]:
    """All registers, as a tuple of vectors."""
    return [cgutils.pack_array(builder, [register]) for register in vector]


@instruction(lambda left, _: left.dtype(left, left))
def dot(builder: IRBuilder, left: Registers, right: Registers) -> Value:
    """The sum of the products of all lanes, in two chains of multiply-adds."""
    totals = list(map(builder.fmul, left[:2], right[:2]))
    for k in range(2, len(left)):
        totals[k % 2] = _multiply_add(builder, left[k], right[k], totals[k % 2])
    return _add_up(builder, totals)


@instruction(lambda vector: types.UniTuple(vector.dtype, vector.count)(vector))
def lanes(builder: IRBuilder, vector: Registers) -> list[Value]:
    """All lanes, as a tuple."""
    places = itertools.product(vector, range(vector[0].type.count))
    return [builder.extract_element(register, cgutils.int32_t(lane)) for register, lane in places]


@instruction(boolean)
def has_nan(builder: IRBuilder, vector: Registers) -> Value:
    """Whether any lane of one or two registers is NaN."""
    is_nan = builder.fcmp_unordered("uno", vector[0], vector[-1])
    return cgutils.is_true(builder, builder.bitcast(is_nan, ir.IntType(is_nan.type.count)))


@inlined
def store_scaled(
    out: Array, offset: int, width: int, totals: Vector, scale: Scale, streams: bool = False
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
