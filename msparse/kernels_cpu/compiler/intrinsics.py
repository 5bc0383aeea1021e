"""Single machine instructions that Numba has no word for."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

CACHE_LINE = 64
POINTER = ir.PointerType()


def advance(builder: Any, pointer: Any, element: Any, count: Any) -> Any:
    """The opaque pointer `count` elements past another."""
    moved = builder.gep(pointer, [count], source_etype=element)
    moved.type = POINTER  # Numba's own pointers are still typed, and a bitcast would keep them so
    return moved


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    """The pointer to an element of a contiguous array, counted from its start."""
    start = context.make_array(array_type)(context, builder, array).data
    return advance(builder, start, context.get_data_type(array_type.dtype), offset)


def call_llvm(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def splat(builder: Any, number: Any, lanes: int) -> Any:
    """A register with `number` in every lane."""
    blank = ir.VectorType(number.type, lanes)(None)
    first = builder.insert_element(blank, number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes)(None))


def emit_prefetch(builder: Any, pointer: Any) -> None:
    read, keep_close, data = map(cgutils.int32_t, (0, 3, 1))
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep_close, data)


@intrinsic
def stack_counters(_: Any, count: Any) -> Any:
    """The address of `count` 64-bit zeros, which last until the calling function returns."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        counters = builder.alloca(cgutils.intp_t, operands[0])
        cgutils.memset(builder, counters, builder.mul(operands[0], cgutils.intp_t(8)), 0)
        return builder.ptrtoint(counters, cgutils.intp_t)

    return types.intp(types.intp), generate


def _word(builder: Any, record: Any, offset: Any) -> Any:
    return advance(builder, builder.inttoptr(record, POINTER), cgutils.intp_t, offset)


def _atomic(operation: str) -> Any:
    def update(_: Any, record: Any, offset: Any, operand: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
            return builder.atomic_rmw(
                operation, _word(builder, *operands[:2]), operands[2], "seq_cst"
            )

        return types.intp(types.intp, types.intp, types.intp), generate

    return intrinsic(update)


# `fetch_add(address, offset, amount)` changes a 64-bit word atomically, and returns what it held.
fetch_add, swap_word = _atomic("add"), _atomic("xchg")


@intrinsic
def read_word(_: Any, record: Any, offset: Any) -> Any:
    """Atomically read the `offset`th 64-bit word at an address."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.load_atomic(_word(builder, *operands), "seq_cst", 8, typ=cgutils.intp_t)

    return types.intp(types.intp, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line of an element. An offset out of bounds is harmless."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        emit_prefetch(builder, address(context, builder, array, *operands))

    return types.void(array, types.intp), generate


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Any:
    """The element at any distance from the start of an array, even outside it."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.load(
            address(context, builder, array, *operands), typ=context.get_data_type(array.dtype)
        )

    return array.dtype(array, types.intp), generate


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """The number of bits set in a 64-bit word."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.ctpop(operands[0])

    return types.int64(types.int64), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest bit set in a 64-bit word, or 64 if there is none."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return builder.cttz(operands[0], cgutils.false_bit)

    return types.int64(types.int64), generate


@intrinsic(prefer_literal=True)
def mark_below(_: Any, array: Any, count: Any, limit: Any) -> Any:
    """A bit for each of the first `count` integers that is below `limit`. `count` is constant."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        vector = ir.VectorType(operands[2].type, count.literal_value)
        start = address(context, builder, array, operands[0], cgutils.intp_t(0))
        numbers = builder.load(start, align=1, typ=vector)
        is_below = builder.icmp_signed("<", numbers, splat(builder, operands[2], vector.count))
        return builder.zext(builder.bitcast(is_below, ir.IntType(vector.count)), ir.IntType(64))

    return types.int64(array, count, array.dtype), generate


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, total: Any) -> Any:
    """`left * right + total` in the type of `total`: integers wrap and bools use or."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        a, b, c = operands
        if isinstance(total, types.Boolean):
            return builder.or_(builder.and_(a, b), c)
        if isinstance(total, types.Integer):
            return builder.add(builder.mul(a, b), c)
        if isinstance(total, types.Float):
            return call_llvm(builder, f"llvm.fmuladd.f{total.bitwidth}", c.type, a, b, c)
        return context.compile_internal(builder, lambda a, b, c: a * b + c, signature, operands)

    signature = total(total, total, total)
    return signature, generate


@intrinsic
def add_rounded_product(_: Any, left: Any, right: Any, total: Any) -> Any:
    """`multiply_add` with two roundings, so that equal products of opposite signs cancel."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        a, b, c = operands
        if isinstance(total, types.Boolean):
            return builder.or_(builder.and_(a, b), c)
        multiply, add = (
            context.get_function(operation, total(total, total))
            for operation in (operator.mul, operator.add)
        )
        return add(builder, (multiply(builder, (a, b)), c))

    return total(total, total, total), generate


@intrinsic
def or_zero(_: Any, number: Any, is_kept: Any) -> Any:
    """`number if is_kept else 0`. LLVM would choose between floats by a branch."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        value, flag = operands
        if not isinstance(number, types.Float):
            return builder.select(flag, value, value.type(None))
        bits = ir.IntType(number.bitwidth)
        mask = builder.asm(
            ir.FunctionType(bits, [bits]), "", "=r,0", [builder.sext(flag, bits)], False
        )
        return builder.bitcast(builder.and_(builder.bitcast(value, bits), mask), value.type)

    return number(number, types.boolean), generate


@intrinsic
def accumulate(_: Any, total: Any, number: Any) -> Any:
    """`total + number` in the type of `total`. Numba would add int64 and uint64 as floats."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        add = operator.or_ if isinstance(total, types.Boolean) else operator.add
        return context.get_function(add, signature)(builder, operands)

    return total(total, total), generate


@intrinsic
def as_element(_: Any, array: Any, number: Any) -> Any:
    """`number` in the dtype of `array`."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        return context.cast(builder, operands[1], number, array.dtype)

    return array.dtype(array, number), generate
