"""Elementwise functions whose result is sparse only if they leave an absent entry at zero."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msparse._core.handles import AnySparse, Dense, Sparse, Tensor, wrap, wrap_like
from msparse._dense import pointwise as dense
from msparse._sparse import arithmetic, operators
from msparse._sparse.densify import to_dense
from msparse._sparse.formats import coalesced, without_zeros
from msparse._sparse.union import merged_by_row


def combined(function: Callable[..., Tensor], sparse: AnySparse, other: Any) -> AnySparse | Tensor:
    """A dense function of `sparse` and a scalar or a tensor of its shape. A dense one densifies."""
    if isinstance(other, Sparse):
        _require_zero(function.__name__, function(_zero(sparse), _zero(other)))
        return arithmetic.on_union(function, sparse, other)
    other = operators.operand(other, sparse)
    if operators.has_axes(other):
        operators.require_shape(other, sparse._pattern)
        return function(to_dense(sparse), other)
    return _mapped(function, sparse, other)


def compared(function: Callable[..., Tensor], sparse: Sparse, other: Any) -> Any:
    """A sparse result stores only where the comparison holds, so that it can serve as a mask."""
    if isinstance(other, Sparse) and function in (dense.gt, dense.lt, dense.ne):
        function(_zero(sparse), _zero(other))  # refuses dtypes that have no order
        left, right = arithmetic.aligned(sparse, other, "compare")
        is_exact = left._values.dtype == right._values.dtype
        if is_exact and (plain := arithmetic.plain_values(left, right)):
            first, second = (left._pattern, plain[0]), (right._pattern, plain[1])
            operands = (*second, *first) if function is dense.lt else (*first, *second)
            compare = partial(left._pattern.kernels.compare, any_difference=function is dense.ne)
            pattern, trues = merged_by_row(compare, *operands)
            return wrap_like(left, wrap(trues), pattern)
    result: Any = combined(function, sparse, other)
    return result if isinstance(result, Dense) else without_zeros(result)


def power(sparse: AnySparse, exponent: Any) -> AnySparse:
    return _mapped(dense.pow, sparse, _scalar(exponent, sparse, "the exponent"))


def clamped(sparse: AnySparse, low: Any, high: Any) -> AnySparse:
    bounds = (None if it is None else _scalar(it, sparse, "a bound") for it in (low, high))
    return _mapped(dense.clamp, sparse, *bounds)


def _mapped(function: Callable[..., Tensor], sparse: AnySparse, *scalars: Any) -> AnySparse:
    _require_zero(function.__name__, function(_zero(sparse), *scalars))
    sparse = coalesced(sparse)
    return wrap_like(sparse, function(sparse._values, *scalars))


def _scalar(data: Any, sparse: Sparse, what: str) -> Tensor | complex:
    if isinstance(data, Sparse) or operators.has_axes(scalar := operators.operand(data, sparse)):
        raise TypeError(f"{what} must be a scalar, not a {type(data).__name__} with axes")
    return scalar


def _zero(sparse: Sparse) -> Tensor:
    return wrap(sparse._pattern.kernels.zeros((1,), sparse._values.dtype))


def _require_zero(name: str, of_absent: Tensor) -> None:
    if (found := of_absent.detach().item()) != 0:
        raise ValueError(
            f"{name} gives {found} for an absent entry, which would make a sparse tensor dense: "
            "call to_dense() first, or change its values"
        )
