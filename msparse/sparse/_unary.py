"""Paddle's functions of each stored value."""

from typing import Any, Protocol

from msparse._core.handles import AnySparse
from msparse._core.scoping import scoped
from msparse._dense.pointwise import sparse_table, table
from msparse._dense.pointwise.operation import Operation
from msparse._dense.pointwise.promotion import as_factor
from msparse._sparse.pointwise import mapped
from msparse._tensors.arguments import published


class _Unary(Protocol):
    def __call__(self, x: AnySparse, name: str | None = None) -> AnySparse: ...


def _unary(operation: Operation, summary: str) -> _Unary:
    def function(x: Any, name: str | None = None) -> Any:
        return mapped(operation, x)

    return scoped(published(function, operation.name, summary))


abs = _unary(table.ABS, "absolute value")
asin = _unary(sparse_table.ASIN, "inverse sine")
asinh = _unary(sparse_table.ASINH, "inverse hyperbolic sine")
atan = _unary(sparse_table.ATAN, "inverse tangent")
atanh = _unary(sparse_table.ATANH, "inverse hyperbolic tangent")
deg2rad = _unary(sparse_table.DEG2RAD, "degrees in radians")
expm1 = _unary(sparse_table.EXPM1, "exp(x) - 1")
isnan = _unary(table.ISNAN, "test for NaN")
log1p = _unary(table.LOG1P, "log(1 + x)")
neg = _unary(table.NEG, "negative")
rad2deg = _unary(sparse_table.RAD2DEG, "radians in degrees")
sin = _unary(table.SIN, "sine")
sinh = _unary(sparse_table.SINH, "hyperbolic sine")
sqrt = _unary(table.SQRT, "square root")
square = _unary(table.SQUARE, "square")
tan = _unary(table.TAN, "tangent")
tanh = _unary(table.TANH, "hyperbolic tangent")


@scoped
def pow(x: AnySparse, factor: float, name: str | None = None) -> AnySparse:
    """Each stored value to the power `factor`. Absent entries stay absent, even for 0."""
    return mapped(table.POW, x, as_factor(factor, "factor"))
