"""Operations on single numbers and addresses that Numba does not offer."""

from typing import TypeAlias

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import boolean, int64, intp, void
from numba.core import cgutils

from msparse.kernels_cpu.compiler.instructions import (
    POINTER,
    WORD,
    Elements,
    advance,
    call_llvm,
    emit_prefetch,
    float_bits,
    instruction,
    splat,
)

CACHE_LINE = 64
Number: TypeAlias = float  # in a kernel, an element of whichever dtype it is compiled for


@instruction(lambda _: intp(intp))
def stack_counters(builder: IRBuilder, count: Value) -> Value:
    """The address of `count` 64-bit zeros, which last until the calling function returns."""
    counters = builder.alloca(WORD, count)
    cgutils.memset(builder, counters, builder.mul(count, WORD(8)), 0)
    return builder.ptrtoint(counters, WORD)


def _word(builder: IRBuilder, record: Value, offset: Value) -> Value:
    return advance(builder, builder.inttoptr(record, POINTER), WORD, offset)


@instruction(lambda *_: intp(intp, intp))
def read_word(builder: IRBuilder, record: Value, offset: Value) -> Value:
    """Atomically read the `offset`th 64-bit word at an address."""
    return builder.load_atomic(_word(builder, record, offset), "seq_cst", 8, typ=WORD)


@instruction(lambda *_: intp(intp, intp, intp))
def fetch_add(builder: IRBuilder, record: Value, offset: Value, amount: Value) -> Value:
    """Atomically add to such a word, and return what it held."""
    return builder.atomic_rmw("add", _word(builder, record, offset), amount, "seq_cst")


@instruction(lambda *_: intp(intp, intp, intp))
def swap_word(builder: IRBuilder, record: Value, offset: Value, word: Value) -> Value:
    """Atomically replace such a word, and return what it held."""
    return builder.atomic_rmw("xchg", _word(builder, record, offset), word, "seq_cst")


@instruction(lambda *_: intp(intp, intp, intp))
def read_integer(builder: IRBuilder, address: Value, itemsize: Value, index: Value) -> Value:
    """An element of the int32 or int64 array at `address`."""
    array, result = builder.inttoptr(address, POINTER), cgutils.alloca_once(builder, WORD)
    with builder.if_else(builder.icmp_signed("==", itemsize, WORD(4))) as branches:
        for branch, integer in zip(branches, (cgutils.int32_t, WORD), strict=True):
            with branch:
                element = builder.load(advance(builder, array, integer, index), typ=integer)
                builder.store(builder.sext(element, WORD), result)
    return builder.load(result, typ=WORD)


@instruction(lambda array, _: void(array, intp))
def prefetch(builder: IRBuilder, array: Elements, offset: Value) -> None:
    """Start loading the cache line of an element. An offset out of bounds is harmless."""
    emit_prefetch(builder, array.at(offset))


@instruction(lambda array, _: array.dtype(array, intp))
def peek(builder: IRBuilder, array: Elements, offset: Value) -> Value:
    """The element at any distance from the start of an array, even outside it."""
    return builder.load(array.at(offset), typ=array.element)


@instruction(lambda _: int64(int64))
def count_bits(builder: IRBuilder, word: Value) -> Value:
    """The number of bits set in a 64-bit word."""
    return builder.ctpop(word)


@instruction(lambda _: int64(int64))
def lowest_bit(builder: IRBuilder, word: Value) -> Value:
    """The position of the lowest bit set in a 64-bit word, or 64 if there is none."""
    return builder.cttz(word, cgutils.false_bit)


@instruction(lambda array, count, _: int64(array, count, array.dtype), takes_constants=True)
def mark_below(builder: IRBuilder, array: Elements, count: int, limit: Value) -> Value:
    """A bit for each of the first `count` integers that is below `limit`."""
    numbers = builder.load(array.at(WORD(0)), align=1, typ=ir.VectorType(limit.type, count))
    is_below = builder.icmp_signed("<", numbers, splat(builder, limit, count))
    return builder.zext(builder.bitcast(is_below, ir.IntType(count)), ir.IntType(64))


def _is_float(number: Value) -> bool:
    return isinstance(number.type, ir.FloatType | ir.DoubleType)


def _add(builder: IRBuilder, left: Value, right: Value) -> Value:
    if _is_float(left):
        return builder.fadd(left, right)
    if isinstance(left.type, ir.IntType):
        return builder.or_(left, right) if left.type.width == 1 else builder.add(left, right)
    (a, b), (c, d) = cgutils.unpack_tuple(builder, left), cgutils.unpack_tuple(builder, right)
    return cgutils.make_anonymous_struct(builder, [builder.fadd(a, c), builder.fadd(b, d)])


def _multiply(builder: IRBuilder, left: Value, right: Value) -> Value:
    if _is_float(left):
        return builder.fmul(left, right)
    if isinstance(left.type, ir.IntType):
        return builder.mul(left, right)
    (a, b), (c, d) = cgutils.unpack_tuple(builder, left), cgutils.unpack_tuple(builder, right)
    real = builder.fsub(builder.fmul(a, c), builder.fmul(b, d))
    imaginary = builder.fadd(builder.fmul(a, d), builder.fmul(b, c))
    return cgutils.make_anonymous_struct(builder, [real, imaginary])


@instruction(lambda left, right, total: total(total, total, total))
def multiply_add(builder: IRBuilder, left: Value, right: Value, total: Value) -> Value:
    """`left * right + total` in the type of `total`: integers wrap and bools use or."""
    if _is_float(total):
        name = f"llvm.fmuladd.{total.type.intrinsic_name}"
        return call_llvm(builder, name, total.type, left, right, total)
    return _add(builder, _multiply(builder, left, right), total)


@instruction(lambda left, right, total: total(total, total, total))
def add_rounded_product(builder: IRBuilder, left: Value, right: Value, total: Value) -> Value:
    """`multiply_add` with two roundings, so that equal products of opposite signs cancel."""
    return _add(builder, _multiply(builder, left, right), total)


@instruction(lambda total, _: total(total, total))
def accumulate(builder: IRBuilder, total: Value, number: Value) -> Value:
    """`total + number` in the type of `total`. Numba would add int64 and uint64 as floats."""
    return _add(builder, total, number)


def _hidden(builder: IRBuilder, integer: Value) -> Value:
    """The same integer, passed through empty assembly so that LLVM knows nothing about it."""
    return builder.asm(ir.FunctionType(integer.type, [integer.type]), "", "=r,0", [integer], False)


@instruction(lambda _: intp(intp))
def successor(builder: IRBuilder, count: Value) -> Value:
    """`count + 1`, for a short loop. LLVM would unroll it, and so add branches to miss."""
    return _hidden(builder, builder.add(count, WORD(1)))


@instruction(lambda number, _: number(number, boolean))
def or_zero(builder: IRBuilder, number: Value, is_kept: Value) -> Value:
    """`number if is_kept else 0`. LLVM would choose between floats by a branch."""
    if not _is_float(number):
        return builder.select(is_kept, number, number.type(None))
    bits = ir.IntType(float_bits(number.type))
    mask = _hidden(builder, builder.sext(is_kept, bits))  # or it would become a choice again
    return builder.bitcast(builder.and_(builder.bitcast(number, bits), mask), number.type)


@instruction(lambda array, _: array.dtype(array, array.dtype))
def as_element(builder: IRBuilder, array: Elements, number: Value) -> Value:
    """`number` in the dtype of `array`. The signature does the casting."""
    return number
