"""Paddle's functions that change a sparse tensor's shape."""

import builtins
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from msparse._base.dtypes import as_dtype
from msparse._base.shapes import as_axes, as_axis, as_integer
from msparse._core.handles import Sparse
from msparse._core.operands import require_format
from msparse._core.scoping import scoped
from msparse._sparse import reshaping
from msparse._sparse.formats import snapshot
from msparse._sparse.indexing.subscripts import get_item
from msparse._sparse.reductions import sums
from msparse._tensors.sparse import SparseTensor


@scoped
def slice(
    x: SparseTensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    name: str | None = None,
) -> Any:
    """`x` from `starts` up to `ends` along `axes`. The bounds act as in a Python slice."""
    require_format(Sparse, x=x)
    axes, starts = _as_integers(axes, "axes"), _as_integers(starts, "starts")
    ends = _as_integers(ends, "ends")
    if not len(axes) == len(starts) == len(ends):
        raise ValueError(f"axes {axes}, starts {starts} and ends {ends} differ in length")
    as_axes(axes, x.ndim)
    key = [builtins.slice(None)] * x.ndim
    for axis, start, end in zip(axes, starts, ends, strict=True):
        key[as_axis(axis, x.ndim)] = builtins.slice(start, end)
    return get_item(x, tuple(key))


@scoped
def transpose(x: SparseTensor, perm: Sequence[int], name: str | None = None) -> Any:
    """A copy whose axis `i` is axis `perm[i]` of `x`."""
    require_format(Sparse, x=x)
    return snapshot(reshaping.permuted(x, _as_integers(perm, "perm")), x)


@scoped
def reshape(x: SparseTensor, shape: Sequence[int], name: str | None = None) -> Any:
    """A copy in another shape, where -1 is inferred and 0 copies the extent of that axis."""
    require_format(Sparse, x=x)
    return snapshot(reshaping.reshaped(x, _as_integers(shape, "shape")), x)


@scoped
def sum(
    x: SparseTensor,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Any:
    """Sparse sums along `axis`. CSR keeps at least two axes and COO one, if only of size 1."""
    require_format(Sparse, x=x)
    if isinstance(axis, list | tuple) and not axis:
        axis = None
    parsed = None if dtype is None else as_dtype(dtype)
    return snapshot(sums.sparse_sum(x, axis, parsed, keepdim), x)


def _as_integers(given: Any, what: str) -> list[int]:
    items = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(items, list | tuple | range):
        raise TypeError(f"{what} must be a list of integers, not {given!r}")
    return [as_integer(item, f"each item of {what}") for item in items]
