"""Passing any kernel, with any arguments, to one compiled thread driver.

Numba takes seconds over each parallel loop that it compiles. So a kernel and its arguments are
reduced to two pointers, a *task* and its *closure*, and the same loop serves them all.
"""

import inspect
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from msparse.kernels_cpu.compiler.intrinsics import POINTER, advance

_WORD = cgutils.intp_t


@intrinsic
def erase(typing: Any, body: Any, arguments: Any) -> Any:
    """The addresses of a task and its closure, which last until the calling function returns.

    `task(closure, worker, start, stop)` runs `body` on that range, and returns whether it raised.
    """
    names = list(inspect.signature(body.dispatcher.py_func).parameters)
    leading = [types.range_state64_type] + [types.intp] * (names[1] == "worker")
    if names[0] == "worker":
        leading = [types.intp] * 3
    call = typing.resolve_function_type(body, (*leading, *arguments), {})
    compiled = body.dispatcher.overloads[call.args]

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        closure = cgutils.alloca_once_value(builder, operands[1])
        task = ir.Function(builder.module, ir.FunctionType(_WORD, [_WORD] * 4), "task")
        task.linkage = "internal"
        task.attributes.add("noinline")  # so that serial and threaded launches share one copy
        inside = ir.IRBuilder(task.append_basic_block())
        address, worker, start, stop = task.args
        span = [cgutils.make_anonymous_struct(inside, [start, stop, _WORD(1)]), worker]
        span = [worker, start, stop] if names[0] == "worker" else span[: len(leading)]
        packed = inside.load(inside.inttoptr(address, POINTER), typ=operands[1].type)
        bound = cgutils.unpack_tuple(inside, packed)
        status, _ = context.call_internal_no_propagate(inside, compiled.fndesc, call, span + bound)
        inside.ret(inside.zext(status.is_error, _WORD))
        context.add_linking_libs([compiled.library])
        addresses = [builder.ptrtoint(pointer, _WORD) for pointer in (task, closure)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.intp, 2)(body, arguments), generate


@intrinsic
def call_address(_: Any, address: Any, integers: Any) -> Any:
    """Call the C function at `address`, which takes a tuple's integers and returns one."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        # llvmlite asks a callee for its type, which an opaque pointer does not know.
        function = ir.FormattedConstant(
            POINTER, builder.inttoptr(operands[0], POINTER).get_reference()
        )
        function.function_type = ir.FunctionType(_WORD, [_WORD] * len(integers))
        return builder.call(function, cgutils.unpack_tuple(builder, operands[1]))

    return types.intp(types.intp, types.UniTuple(types.intp, len(integers))), generate


@intrinsic
def read_integer(_: Any, address: Any, itemsize: Any, index: Any) -> Any:
    """An element of the int32 or int64 array at `address`."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        def read(bits: int) -> Any:
            array, integer = builder.inttoptr(operands[0], POINTER), ir.IntType(bits)
            element = builder.load(advance(builder, array, integer, operands[2]), typ=integer)
            return builder.sext(element, _WORD)

        result = cgutils.alloca_once(builder, _WORD)
        with builder.if_else(builder.icmp_signed("==", operands[1], _WORD(4))) as branches:
            for branch, bits in zip(branches, (32, 64), strict=True):
                with branch:
                    builder.store(read(bits), result)
        return builder.load(result, typ=_WORD)

    return types.intp(types.intp, types.intp, types.intp), generate
