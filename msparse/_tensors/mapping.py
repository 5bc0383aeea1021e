"""Applying a row of the pointwise table to the stored values of a sparse tensor."""

from collections.abc import Callable
from typing import Any, TypeVar

from msparse._core.handles import Sparse, wrap_sparse
from msparse._dense.pointwise import evaluation
from msparse._dense.pointwise.operation import Operation
from msparse._primitives.formats import coalesced

AnySparse = TypeVar("AnySparse", bound=Sparse)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def require_format(argument: Any, format: type, name: str) -> None:
    """`format` is one of the sparse classes, or `Sparse` for any of them."""
    if not isinstance(argument, format):
        wanted = "sparse tensor" if format is Sparse else format.__name__
        raise TypeError(f"{name} takes a {wanted}, not {type(argument).__name__}")


def mapped(operation: Operation, sparse: AnySparse, *numbers: Any) -> AnySparse:
    """Duplicates are added up first, and absent entries stay absent."""
    require_format(sparse, Sparse, operation.name)
    merged = coalesced(sparse)
    # Rows that lift lower dtypes to real floats would lift complex ones too, dropping a part.
    if merged.dtype.kind == "c" and "c" not in operation.kinds:
        raise TypeError(f"{operation.name} is not defined for {merged.dtype} tensors")
    return wrap_sparse(merged._pattern, evaluation.apply(operation, merged._values, *numbers))


def published(function: _Function, module: str, name: str, summary: str) -> _Function:
    """Give a generated function the name and the docstring that `help` and `pickle` look for."""
    function.__module__, function.__name__, function.__qualname__ = module, name, name
    function.__doc__ = (
        f"Apply to each stored value: {summary}.\n\n"
        "Duplicates are added up first, and absent entries stay absent."
    )
    return function
