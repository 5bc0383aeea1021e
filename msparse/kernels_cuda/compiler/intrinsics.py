"""Shared memory, registers, wide copies and atomics, all reached through bare pointers.

An intrinsic gets the types of its arguments, and returns its signature and a function that emits
its code. Returning None declines those types.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir

from msparse.kernels_cuda.compiler.cubins import stored_type

# isort: split
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic
from numba.cuda.target import CUDATargetContext as Context
from numba.cuda.target import CUDATypingContext as Typing
from numba.cuda.typing.templates import Signature

_Type: TypeAlias = types.Type
_Values: TypeAlias = Sequence[ir.Value]
_Lowering: TypeAlias = tuple[Signature, Callable[..., ir.Value]]

VECTOR_BYTES = 16  # the widest load or store
_SHARED_SPACE = 3
_BYTE, _WORD = ir.IntType(8), ir.IntType(32)


def _is_constant(count: _Type) -> bool:
    """Numba offers the plain type first, and the constant only if that is declined."""
    return isinstance(count, types.IntegerLiteral)


def _pointer_to(element: _Type) -> _Type:
    return types.CPointer(stored_type(element.instance_type))


@intrinsic
def shared(typing: Typing, element: _Type, offset: _Type) -> _Lowering:
    """`shared(np.float32, offset)`: the block's shared memory, from that byte on."""

    def emit(context: Context, builder: ir.IRBuilder, call: Signature, values: _Values) -> ir.Value:
        if (memory := builder.module.globals.get("shared_memory")) is None:
            unsized = ir.ArrayType(_BYTE, 0)
            memory = ir.GlobalVariable(builder.module, unsized, "shared_memory", _SHARED_SPACE)
            memory.linkage, memory.align = "external", VECTOR_BYTES
        start = builder.addrspacecast(memory, cgutils.voidptr_t)
        pointer = context.get_value_type(call.return_type)
        return builder.bitcast(builder.gep(start, [values[1]]), pointer)

    return _pointer_to(element)(element, types.int64), emit


@intrinsic
def registers(typing: Typing, element: _Type, count: _Type) -> _Lowering | None:
    """`registers(np.float32, 4)`: a thread's own array. Subscript it in loops that unroll."""

    def emit(context: Context, builder: ir.IRBuilder, call: Signature, values: _Values) -> ir.Value:
        stored = context.get_data_type(call.return_type.dtype)
        array = cgutils.alloca_once(builder, ir.ArrayType(stored, count.literal_value))
        array.align = VECTOR_BYTES
        return builder.bitcast(array, context.get_value_type(call.return_type))

    return (_pointer_to(element)(element, count), emit) if _is_constant(count) else None


@intrinsic
def copy_vector(
    typing: Typing, target: _Type, at: _Type, source: _Type, start: _Type, count: _Type
) -> _Lowering | None:
    """`target[at : at + count] = source[start : start + count]`, in the widest instructions.

    Both addresses must be multiples of the bytes copied, or of `VECTOR_BYTES`.
    """

    def emit(context: Context, builder: ir.IRBuilder, call: Signature, values: _Values) -> None:
        to = builder.gep(values[0], [values[1]])
        of = builder.gep(values[2], [values[3]])
        if count.literal_value == 1:  # a complex number is only aligned as its parts are
            builder.store(builder.load(of), to)
            return
        nbytes = count.literal_value * source.dtype.bitwidth // 8
        vector = ir.VectorType(_WORD, nbytes // 4) if nbytes > 4 else ir.IntType(8 * nbytes)
        pointer, alignment = ir.PointerType(vector), min(nbytes, VECTOR_BYTES)  # NVVM's are typed
        loaded = builder.load(builder.bitcast(of, pointer), align=alignment)
        builder.store(loaded, builder.bitcast(to, pointer), align=alignment)

    if target == source and _is_constant(count):
        return types.void(target, types.int64, source, types.int64, count), emit
    return None


def _atomic(operation: str) -> Callable[..., int]:
    def update(typing: Typing, array: _Type, index: _Type, value: _Type) -> _Lowering:
        def emit(
            context: Context, builder: ir.IRBuilder, call: Signature, values: _Values
        ) -> ir.Value:
            address = builder.gep(values[0], [values[1]])
            return builder.atomic_rmw(operation, address, values[2], "monotonic")

        return array.dtype(array, types.int64, array.dtype), emit

    return intrinsic(update)


# `atomic_add(array, index, value)` returns what was there. They take integers only.
atomic_add, atomic_or = _atomic("add"), _atomic("or")


@intrinsic
def atomic_load(typing: Typing, array: _Type, index: _Type) -> _Lowering | None:
    """An int64 of global memory that other blocks update. It orders no other access."""

    def emit(context: Context, builder: ir.IRBuilder, call: Signature, values: _Values) -> ir.Value:
        long = ir.IntType(64)
        address = builder.ptrtoint(builder.gep(values[0], [values[1]]), long)
        load = "ld.relaxed.gpu.b64 $0, [$1];"
        return builder.asm(ir.FunctionType(long, [long]), load, "=l,l,~{memory}", [address], True)

    return (types.int64(array, types.int64), emit) if array.dtype == types.int64 else None


@intrinsic
def compare_and_swap(
    typing: Typing, array: _Type, index: _Type, expected: _Type, value: _Type
) -> _Lowering:
    """Store `value` if `array[index]` is `expected`, and return what was there."""

    def emit(context: Context, builder: ir.IRBuilder, call: Signature, values: _Values) -> ir.Value:
        address = builder.gep(values[0], [values[1]])
        outcome = builder.cmpxchg(address, *values[2:], "monotonic", "monotonic")
        return builder.extract_value(outcome, 0)

    return array.dtype(array, types.int64, array.dtype, array.dtype), emit
