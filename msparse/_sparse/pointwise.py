"""Functions of each stored value. Most are not linear, so duplicates are added up first."""

from collections.abc import Callable
from typing import TypeVar

from msparse._base.arrays import DType
from msparse._core.autograd.graph import record, unchanged
from msparse._core.handles import AnySparse, Sparse, wrap, wrap_like
from msparse._core.operands import require_format
from msparse._core.scoping import scoped
from msparse._dense.pointwise import evaluation
from msparse._dense.pointwise.table import Operation
from msparse._sparse.formats import coalesced

_Function = TypeVar("_Function", bound=Callable[..., object])


def cast(sparse: AnySparse, dtype: DType) -> AnySparse:
    sparse = coalesced(sparse)
    result = wrap(sparse._pattern.kernels.cast(sparse._values._array, dtype))
    return wrap_like(sparse, record(result, (sparse._values, unchanged)))


def mapped(operation: Operation, sparse: AnySparse, *numbers: complex) -> AnySparse:
    """`operation` on each stored value. Absent entries stay absent."""
    require_format(Sparse, x=sparse)
    merged = coalesced(sparse)
    return wrap_like(merged, evaluation.apply(operation, merged._values, *numbers))


def published(function: _Function, operation: Operation, prefix: str = "") -> _Function:
    """Make `function`, which maps `operation`, a public one, with a name and a docstring."""
    function.__name__ = function.__qualname__ = prefix + operation.name
    function.__doc__ = (
        f"Map each stored value `v` to {operation.summary}.\n\n"
        "Duplicates are added up first, and absent entries stay absent."
    )
    return scoped(function)
