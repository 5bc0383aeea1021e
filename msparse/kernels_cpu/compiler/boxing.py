"""Passing a Python object into compiled code and back, as the tuple of its parts."""

from collections.abc import Callable
from typing import Any, NoReturn

from numba import TypingError, types
from numba.core import cgutils
from numba.core.imputils import lower_constant
from numba.extending import NativeValue, box, models, register_model, unbox


def pass_as_parts(
    numba_class: type,
    fields: tuple[str, ...],
    take_apart: Callable[[Any], tuple[Any, ...]],
    put_together: Callable[[Any], Any],
    why_no_constant: str,
) -> None:
    """Give a Numba type, whose `fields` hold the types of the parts, the form of their tuple."""

    def tuple_type(numba_type: Any) -> Any:
        return types.Tuple([getattr(numba_type, field) for field in fields])

    @register_model(numba_class)
    class Model(models.StructModel):  # type: ignore[misc]
        def __init__(self, manager: Any, numba_type: Any) -> None:
            members = list(zip(fields, tuple_type(numba_type), strict=True))
            super().__init__(manager, numba_type, members)

    @unbox(numba_class)
    def to_native(numba_type: Any, instance: Any, c: Any) -> Any:
        blank = c.context.get_constant_null(numba_type)
        native = cgutils.alloca_once_value(c.builder, blank)
        parts = _call_python(c.pyapi, take_apart, instance)
        with c.builder.if_then(cgutils.is_not_null(c.builder, parts)):
            c.builder.store(c.unbox(tuple_type(numba_type), parts).value, native)
            c.pyapi.decref(parts)
        return NativeValue(c.builder.load(native, typ=blank.type), is_error=c.pyapi.c_api_error())

    @box(numba_class)
    def to_python(numba_type: Any, native: Any, c: Any) -> Any:
        parts = c.box(tuple_type(numba_type), native)
        instance = _call_python(c.pyapi, put_together, parts)
        c.pyapi.decref(parts)
        return instance

    @lower_constant(numba_class)
    def refuse_constant(*_: Any) -> NoReturn:
        raise TypingError(why_no_constant)


def _call_python(python: Any, function: Any, argument: Any) -> Any:
    callee = python.unserialize(python.serialize_object(function))
    result = python.call_function_objargs(callee, [argument])
    python.decref(callee)
    return result
