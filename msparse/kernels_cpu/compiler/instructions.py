"""Turning a function that emits LLVM instructions into one that kernels can call."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

POINTER = ir.PointerType()
WORD = cgutils.intp_t


class Elements:
    """A contiguous array as an operand of an instruction. No bound is checked."""

    def __init__(
        self, context: BaseContext, builder: ir.IRBuilder, kind: types.Array, array: ir.Value
    ) -> None:
        self._builder, self._start = builder, context.make_array(kind)(context, builder, array).data
        self.element = context.get_data_type(kind.dtype)
        self.bits = 8 * context.get_abi_sizeof(self.element)

    def at(self, offset: ir.Value) -> ir.Value:
        """The pointer to an element."""
        return advance(self._builder, self._start, self.element, offset)


def instruction(
    signature_for: Callable[..., Signature], takes_constants: bool = False
) -> Callable[[Callable[..., object]], Callable[..., Any]]:
    """Let kernels call `emit(builder, *operands)` as `emit(*operands)`.

    `signature_for` gets the operands' Numba types, and they are cast to those that it returns.
    `emit` gets an array as `Elements`, a constant as its Python value, and a tuple or a SIMD vector
    as a list of LLVM values. It may return such a list too.
    """

    def decorate(emit: Callable[..., object]) -> Callable[..., Any]:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, call: Signature, values: Sequence[ir.Value]
        ) -> ir.Value:
            convert = functools.partial(_as_operand, context, builder)
            result = emit(builder, *map(convert, call.args, values))
            return cgutils.pack_array(builder, result) if isinstance(result, list) else result

        @functools.wraps(emit)
        def resolve(_: object, *kinds: types.Type) -> tuple[Signature, Callable[..., ir.Value]]:
            return signature_for(*kinds), generate

        return intrinsic(prefer_literal=takes_constants)(resolve)

    return decorate


def _as_operand(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Type, value: ir.Value
) -> object:
    if isinstance(kind, types.Array):
        return Elements(context, builder, kind, value)
    if isinstance(kind, types.Literal):
        return kind.literal_value
    return cgutils.unpack_tuple(builder, value) if isinstance(value.type, ir.ArrayType) else value


def advance(
    builder: ir.IRBuilder, pointer: ir.Value, element: ir.Type, count: ir.Value
) -> ir.Value:
    """The opaque pointer `count` elements past another."""
    moved = builder.gep(pointer, [count], source_etype=element)
    moved.type = POINTER  # Numba's own pointers are still typed, and a bitcast would keep them so
    return moved


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def float_bits(element: ir.Type) -> int:
    return 32 if isinstance(element, ir.FloatType) else 64


def shuffle(builder: ir.IRBuilder, lanes: Iterable[int], *registers: ir.Value) -> ir.Value:
    """The chosen lanes of one register, or of two whose lanes are numbered in turn."""
    chosen = list(lanes)
    mask = ir.VectorType(cgutils.int32_t, len(chosen))(chosen)
    return builder.shuffle_vector(registers[0], registers[-1], mask)


def splat(builder: ir.IRBuilder, number: ir.Value, lanes: int) -> ir.Value:
    """A register with `number` in every lane."""
    blank = ir.VectorType(number.type, lanes)(None)
    return shuffle(builder, [0] * lanes, builder.insert_element(blank, number, cgutils.int32_t(0)))


def load_masked(
    builder: ir.IRBuilder, pointer: ir.Value, kind: ir.VectorType, is_read: ir.Value
) -> ir.Value:
    """A register whose other lanes are 0. Their memory is not touched."""
    name = f"llvm.masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
    return call_llvm(builder, name, kind, pointer, cgutils.int32_t(1), is_read, kind(None))


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    read, keep_close, data = map(cgutils.int32_t, (0, 3, 1))
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep_close, data)
