"""Passing any kernel, with any arguments, to one compiled thread driver.

Numba takes seconds over each parallel loop that it compiles. So a kernel and its arguments are
reduced to two pointers, a *task* and its *closure*, and the same loop serves them all. Serial and
threaded launches then also run the same machine code.
"""

import inspect
from collections.abc import Callable, Sequence

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import intp, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from msparse.kernels_cpu.compiler.instructions import POINTER, WORD, instruction


@intrinsic
def erase(
    typing: Context, body: types.Dispatcher, arguments: types.BaseTuple
) -> tuple[Signature, Callable[..., Value]]:
    """The addresses of a task and its closure, which last until the calling function returns.

    `task(closure, worker, start, stop)` runs `body` on that range, and returns whether it raised.
    """
    leading = [types.range_state64_type]
    if "worker" in inspect.signature(body.dispatcher.py_func).parameters:
        leading.append(intp)
    call = typing.resolve_function_type(body, (*leading, *arguments), {})
    compiled = body.dispatcher.overloads[call.args]

    def generate(
        context: BaseContext, builder: IRBuilder, _: Signature, operands: Sequence[Value]
    ) -> Value:
        closure = cgutils.alloca_once_value(builder, operands[1])
        task = ir.Function(builder.module, ir.FunctionType(WORD, [WORD] * 4), "task")
        task.linkage = "internal"
        task.attributes.add("noinline")  # or a serial launch would get a copy of its own
        inside = IRBuilder(task.append_basic_block())
        address, worker, start, stop = task.args
        items = cgutils.make_anonymous_struct(inside, [start, stop, WORD(1)])
        packed = inside.load(inside.inttoptr(address, POINTER), typ=operands[1].type)
        given = [items, worker][: len(leading)] + cgutils.unpack_tuple(inside, packed)
        status, _ = context.call_internal_no_propagate(inside, compiled.fndesc, call, given)
        inside.ret(inside.zext(status.is_error, WORD))
        context.add_linking_libs([compiled.library])
        return cgutils.pack_array(builder, [builder.ptrtoint(it, WORD) for it in (task, closure)])

    return types.UniTuple(intp, 2)(body, arguments), generate


@instruction(lambda words: intp(types.UniTuple(intp, len(words))))
def on_stack(builder: IRBuilder, words: list[Value]) -> Value:
    """The address of a copy of a tuple of integers, which lasts until the caller returns."""
    record = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words))
    return builder.ptrtoint(record, WORD)


@instruction(lambda _, words: intp(intp, types.UniTuple(intp, len(words))))
def call_address(builder: IRBuilder, address: Value, words: list[Value]) -> Value:
    """Call the C function at `address`, which takes a tuple's integers and returns one."""
    # llvmlite asks a callee for its type, which an opaque pointer does not know.
    function = ir.FormattedConstant(POINTER, builder.inttoptr(address, POINTER).get_reference())
    function.function_type = ir.FunctionType(WORD, [WORD] * len(words))
    return builder.call(function, words)
