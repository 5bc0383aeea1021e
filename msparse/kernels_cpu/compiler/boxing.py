"""Passing a Python object into compiled code and back, as the tuple of its parts."""

from collections.abc import Callable
from typing import NoReturn, TypeVar

from llvmlite import ir
from numba import TypingError, types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.core.imputils import lower_constant
from numba.core.pythonapi import PythonAPI, _BoxContext, _UnboxContext
from numba.extending import NativeValue, box, models, register_model, unbox

_Object = TypeVar("_Object")
_Parts = TypeVar("_Parts")


def pass_as_parts(
    numba_class: type,
    fields: tuple[str, ...],
    take_apart: Callable[[_Object], _Parts],
    put_together: Callable[[_Parts], _Object],
    why_no_constant: str,
) -> None:
    """Give a Numba type, whose `fields` hold the types of the parts, the form of their tuple."""

    def tuple_type(numba_type: types.Type) -> types.Tuple:
        return types.Tuple([getattr(numba_type, field) for field in fields])

    @register_model(numba_class)
    class Model(models.StructModel):  # type: ignore[misc]
        def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
            members = list(zip(fields, tuple_type(numba_type), strict=True))
            super().__init__(manager, numba_type, members)

    @unbox(numba_class)
    def to_native(numba_type: types.Type, instance: ir.Value, c: _UnboxContext) -> NativeValue:
        blank = c.context.get_constant_null(numba_type)
        native = cgutils.alloca_once_value(c.builder, blank)
        parts = _call_python(c.pyapi, take_apart, instance)
        with c.builder.if_then(cgutils.is_not_null(c.builder, parts)):
            c.builder.store(c.unbox(tuple_type(numba_type), parts).value, native)
            c.pyapi.decref(parts)
        return NativeValue(c.builder.load(native, typ=blank.type), is_error=c.pyapi.c_api_error())

    @box(numba_class)
    def to_python(numba_type: types.Type, native: ir.Value, c: _BoxContext) -> ir.Value:
        parts = c.box(tuple_type(numba_type), native)
        instance = _call_python(c.pyapi, put_together, parts)
        c.pyapi.decref(parts)
        return instance

    @lower_constant(numba_class)
    def refuse_constant(*_: object) -> NoReturn:
        raise TypingError(why_no_constant)


def _call_python(
    python: PythonAPI, function: Callable[..., object], argument: ir.Value
) -> ir.Value:
    callee = python.unserialize(python.serialize_object(function))
    result = python.call_function_objargs(callee, [argument])
    python.decref(callee)
    return result
