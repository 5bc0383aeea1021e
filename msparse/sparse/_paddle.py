"""Paddle's constructors, arithmetic and changes of shape. `name` is ignored throughout."""

from __future__ import annotations

import builtins
import typing
from collections.abc import Sequence
from typing import Protocol, overload

from numpy.typing import DTypeLike

from msparse._base.arrays import Array
from msparse._base.devices import DeviceLike, resolve
from msparse._base.dtypes import as_dtype
from msparse._base.shapes import as_axes, as_axis, as_integer, as_shape
from msparse._core.backends import device_of, working_on
from msparse._core.construction import dense_from, device_of_parts, has_device, index_array
from msparse._core.handles import AnySparse, DenseLike, Sparse, wrap, wrap_sparse
from msparse._core.operands import as_dense, is_python_data, require_format
from msparse._core.patterns.validation import checked_coo
from msparse._core.scoping import scoped
from msparse._dense.pointwise import table
from msparse._dense.pointwise.promotion import as_factor
from msparse._dense.pointwise.table import Operation
from msparse._sparse import conversions, formats, operators, pointwise, reshaping
from msparse._sparse.formats import snapshot
from msparse._sparse.indexing.subscripts import get_item
from msparse._sparse.pointwise import mapped, published
from msparse._sparse.reductions import sums
from msparse._tensors.arguments import shape_of
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.classes import COOTensor, CSRTensor

__all__ = [
    "add", "cast", "coalesce", "divide", "is_same_shape", "mask_as", "multiply", "pow", "reshape",
    "slice", "sparse_coo_tensor", "sparse_csr_tensor", "subtract", "sum", "transpose",
]  # fmt: skip


def sparse_csr_tensor(
    crows: DenseLike,
    cols: DenseLike,
    values: DenseLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    place: DeviceLike | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> CSRTensor:
    """A CSRTensor. With no `shape`, it is the smallest single matrix that holds the entries.

    It requires grad if `stop_gradient` is False, or if `values` is a tensor that does.
    """
    stored, (indptr, indices) = _parts(values, dtype, place, stop_gradient, crows=crows, cols=cols)
    if shape is None:
        shape = (max(indptr.size - 1, 0), _extent(indices), *stored.shape[1:])
    return CSRTensor(wrap(indptr), wrap(indices), stored, shape)


def sparse_coo_tensor(
    indices: DenseLike,
    values: DenseLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    place: DeviceLike | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> COOTensor:
    """A COOTensor from `indices` of shape (sparse axes, nnz), the transpose of COOTensor's.

    Args:
        indices: A row of positions for each sparse axis.
        values: The stored values. A Tensor of that dtype and place is shared, and all else copied.
        shape: By default, that of the smallest tensor that holds the entries.
        dtype: By default, that of `values`.
        place: The device. By default, where the tensors among the arguments are.
        stop_gradient: With False the result requires grad, as it does if `values` does.
        name: Ignored.

    Examples:
        >>> import msparse as ms
        >>> rows, columns = [0, 1, 1], [0, 0, 2]
        >>> ms.sparse.sparse_coo_tensor([rows, columns], [1.0, 2.0, 3.0]).to_dense().tolist()
        [[1.0, 0.0, 0.0], [2.0, 0.0, 3.0]]
    """
    stored, (axes,) = _parts(values, dtype, place, stop_gradient, indices=indices)
    if shape is None:
        shape = (*map(_extent, axes if axes.ndim == 2 else ()), *stored.shape[1:])
    return wrap_sparse(checked_coo(axes, as_shape(shape), stored.shape, by_axis=True), stored)


def _parts(
    values: DenseLike,
    dtype: DTypeLike | None,
    place: DeviceLike | None,
    stop_gradient: bool,
    **indices: DenseLike,
) -> tuple[Tensor, list[Array]]:
    """The values and the index arrays, on `place`, or else where the tensors among them are."""
    parts = values, *indices.values()
    if place is None and any(map(has_device, parts)):
        device = device_of_parts(*filter(has_device, parts))
        if not is_python_data(values):
            as_dense(values, "values", device)
    else:
        device = resolve(place)
        indices = {
            name: data if is_python_data(data) else dense_from(data, None, device, copy=False)
            for name, data in indices.items()
        }
    arrays = [index_array(data, name, device) for name, data in indices.items()]
    stored = dense_from(values, dtype, device, copy=not isinstance(values, Tensor))
    if not (stop_gradient or stored.requires_grad):
        stored = stored.detach().requires_grad_()
    return stored, arrays


def _extent(positions: Array) -> int:
    """One more than the largest index. The constructor reports bad indices."""
    if not positions.size or positions.dtype.kind not in "iu":
        return 0
    with working_on(device_of(positions)):
        return max(int(positions.max()) + 1, 0)


@overload
def add(x: AnySparse, y: SparseTensor, name: str | None = None) -> AnySparse: ...
@overload
def add(x: SparseTensor, y: DenseLike, name: str | None = None) -> Tensor: ...
@scoped
def add(x: Sparse, y: SparseTensor | DenseLike, name: str | None = None) -> Sparse | Tensor:
    """`x + y`, stored wherever either has an entry. A dense `y` gives a dense result."""
    require_format(Sparse, x=x)
    return operators.add(x, y)


@overload
def subtract(x: AnySparse, y: SparseTensor, name: str | None = None) -> AnySparse: ...
@overload
def subtract(x: SparseTensor, y: DenseLike, name: str | None = None) -> Tensor: ...
@scoped
def subtract(x: Sparse, y: SparseTensor | DenseLike, name: str | None = None) -> Sparse | Tensor:
    """`x - y`, stored wherever either has an entry. A dense `y` gives a dense result."""
    require_format(Sparse, x=x)
    return operators.subtract(x, y)


@scoped
def multiply(
    x: AnySparse, y: SparseTensor | DenseLike | complex, name: str | None = None
) -> AnySparse:
    """`x * y`, stored wherever a sparse operand has an entry."""
    require_format(Sparse, x=x)
    return operators.multiply(x, y)


@scoped
def divide(
    x: AnySparse, y: SparseTensor | DenseLike | complex, name: str | None = None
) -> AnySparse:
    """`x / y`. With a sparse `y` the result stores every cell, and 0 / 0 is NaN."""
    require_format(Sparse, x=x)
    return operators.divide(x, y)


@scoped
def mask_as(x: DenseLike, mask: AnySparse, name: str | None = None) -> AnySparse:
    """The elements of the dense `x` at the entries of `mask`, whose values do not matter."""
    require_format(Sparse, mask=mask)
    return operators.masked(as_dense(x, "x", mask._pattern.device, mask._values.dtype), mask)


def is_same_shape(x: SparseTensor | DenseLike, y: SparseTensor | DenseLike) -> bool:
    """Whether two tensors, sparse or dense, have one shape."""
    return shape_of(x) == shape_of(y)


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


@scoped
def slice(
    x: SparseTensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    name: str | None = None,
) -> SparseTensor:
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
    return typing.cast(SparseTensor, get_item(x, tuple(key)))


@scoped
def transpose(x: SparseTensor, perm: Sequence[int], name: str | None = None) -> SparseTensor:
    """A copy whose axis `i` is axis `perm[i]` of `x`."""
    require_format(Sparse, x=x)
    return snapshot(reshaping.permuted(x, _as_integers(perm, "perm")), x)


@scoped
def reshape(x: SparseTensor, shape: Sequence[int], name: str | None = None) -> SparseTensor:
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
) -> SparseTensor:
    """Sparse sums along `axis`. CSR keeps at least two axes and COO one, if only of size 1."""
    require_format(Sparse, x=x)
    if isinstance(axis, list | tuple) and not axis:
        axis = None
    parsed = None if dtype is None else as_dtype(dtype)
    return snapshot(sums.sparse_sum(x, axis, parsed, keepdim), x)


def _as_integers(given: object, what: str) -> list[int]:
    items = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(items, list | tuple | range):
        raise TypeError(f"{what} must be a list of integers, not {given!r}")
    return [as_integer(item, f"each item of {what}") for item in items]


class _Unary(Protocol):
    def __call__(self, x: AnySparse, name: str | None = None) -> AnySparse: ...


def unary(operation: Operation) -> _Unary:
    def function(x: AnySparse, name: str | None = None) -> AnySparse:
        return mapped(operation, x)

    return published(function, operation)


@scoped
def pow(x: AnySparse, factor: float, name: str | None = None) -> AnySparse:
    """Each stored value to the power `factor`. Absent entries stay absent, even for 0."""
    return mapped(table.POW, x, as_factor(factor, "factor"))
