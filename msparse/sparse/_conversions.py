"""Paddle's changes of dtype and order."""

from numpy.typing import DTypeLike

from msparse._base.dtypes import as_dtype
from msparse._core.handles import AnySparse, Sparse
from msparse._core.operands import require_format
from msparse._core.scoping import scoped
from msparse._sparse import conversions, formats, pointwise


@scoped
def cast(
    x: AnySparse,
    index_dtype: DTypeLike | None = None,
    value_dtype: DTypeLike | None = None,
    name: str | None = None,
) -> AnySparse:
    """A coalesced copy with other dtypes. `index_dtype` must hold any index of this shape."""
    require_format(Sparse, x=x)
    copy = pointwise.cast(x, x._values.dtype if value_dtype is None else as_dtype(value_dtype))
    if index_dtype is None:
        return copy
    return conversions.with_index_dtype(copy, as_dtype(index_dtype))


@scoped
def coalesce(x: AnySparse, name: str | None = None) -> AnySparse:
    """A copy with sorted entries and with duplicates added up. Stored zeros stay."""
    require_format(Sparse, x=x)
    return formats.snapshot(formats.coalesced(x), x)
