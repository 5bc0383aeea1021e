"""What the public tensor classes hold, and how lower layers make them without importing them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from msparse._arrays import Array, Scale
from msparse._core.pattern import Pattern

if TYPE_CHECKING:
    from msparse._core.graph import History
    from msparse._tensors.dense import Tensor

_Class = TypeVar("_Class", bound=type)
_public_class: dict[type, Any] = {}
_new = object.__new__


class Dense:
    __slots__ = ("__weakref__", "_array", "_history", "_is_stored")
    _array: Array
    _history: "History | None"
    _is_stored: bool  # set only on the values of a sparse tensor, whose shape must stay


class Sparse:
    """A pattern, and one row of `_values` for each of its entries."""

    __slots__ = ("__weakref__", "_frozen_mv", "_pattern", "_values")
    _pattern: Pattern
    _values: "Tensor"
    _frozen_mv: Callable[[Array, Array, Scale], None] | None  # set by optimize()


def wraps(held: type) -> Callable[[_Class], _Class]:
    """Register the public class for `Dense` data, or for a class of pattern."""

    def register(public: _Class) -> _Class:
        _public_class[held] = public
        public.__module__ = "msparse"  # pickles must not name a private module
        return public

    return register


def wrap(array: Array) -> "Tensor":
    tensor = _new(_public_class[Dense])
    tensor._array, tensor._history = array, None
    return tensor


def wrap_sparse(pattern: Pattern, values: Dense) -> Any:
    """The CSRTensor, COOTensor or RowTensor that goes with `pattern`."""
    tensor = _new(_public_class[type(pattern)])
    tensor._pattern, tensor._values, tensor._frozen_mv = pattern, values, None
    values._is_stored = True
    return tensor
