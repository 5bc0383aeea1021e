"""Patterns from a caller's index arrays: checked here once, and trusted ever after."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from msparse._base.arrays import Array, DType, Shape, first_true, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int16, int64
from msparse._core.backends import device_of, kernels_of, working_on
from msparse._core.patterns.pattern import COOPattern, CSRPattern, RowPattern
from msparse.kernels_cpu.sharing import elementwise

_Checked = TypeVar("_Checked")


def _on_device_of_indices(check: Callable[..., _Checked]) -> Callable[..., _Checked]:
    @functools.wraps(check)
    def call(indices: Array, *arguments: object, **keywords: object) -> _Checked:
        with working_on(device_of(indices)):
            return check(indices, *arguments, **keywords)

    return call


@_on_device_of_indices
def checked_csr(indptr: Array, indices: Array, shape: Shape, values_shape: Shape) -> CSRPattern:
    index_dtype = np.promote_types(
        _index_dtype(indptr, "indptr", ndim=1), _index_dtype(indices, "indices", ndim=1)
    )
    sparse_ndim = len(shape) - max(len(values_shape) - 1, 0)
    if sparse_ndim < 2:
        raise ValueError(
            f"a CSR tensor needs two sparse axes, but shape {shape} with values of shape "
            f"{values_shape} leaves {max(sparse_ndim, 0)}"
        )
    _check_values(values_shape, len(indices), shape[sparse_ndim:])
    *batch, rows, columns = shape[:sparse_ndim]
    matrices = math.prod(batch)
    if len(indptr) != matrices * (rows + 1):
        raise ValueError(
            f"indptr has {len(indptr)} items, but shape {shape} needs {matrices * (rows + 1)}: "
            "one more than the rows of each matrix"
        )
    stacked = _stack_pointers(indptr, matrices, rows, len(indices))
    csr = CSRIndex(stacked, _checked_copy(indices, columns, "indices[{}]"), columns)
    return CSRPattern(csr, shape, sparse_ndim, index_dtype)


@_on_device_of_indices
def checked_coo(indices: Array, shape: Shape, values_shape: Shape, by_axis: bool) -> COOPattern:
    """`indices` has one row for each entry or, if `by_axis`, one for each sparse axis."""
    if indices.shape == (0,):  # an empty list cannot show its second axis
        indices = indices.reshape(0, max(len(shape) - len(values_shape) + 1, 0))
        indices = indices.T if by_axis else indices
    index_dtype = _index_dtype(indices, "indices", ndim=2)
    axes = indices if by_axis else indices.T
    layout = "(sparse axes, nnz)" if by_axis else "(nnz, sparse axes)"
    if not 1 <= len(axes) <= len(shape) or axes.shape[1:] != values_shape[:1]:
        raise ValueError(
            f"indices must be laid out as {layout}, but have shape {indices.shape} beside values "
            f"of shape {values_shape} in a tensor of shape {shape}"
        )
    _check_values(values_shape, axes.shape[1], shape[len(axes) :])
    place = "indices[{axis}, {{}}]" if by_axis else "indices[{{}}, {axis}]"
    coordinates = [
        _checked_copy(axes[axis], extent, place.format(axis=axis))
        for axis, extent in enumerate(shape[: len(axes)])
    ]
    return COOPattern(coordinates, shape, index_dtype)


@_on_device_of_indices
def checked_edges(targets: Array, sources: Array, shape: Shape) -> COOPattern:
    """The pattern of an edge list. `targets` and `sources` hold equally many integers."""
    rows = _checked_copy(targets, shape[0], "the target of edge {}")
    columns = _checked_copy(sources, shape[1], "the source of edge {}")
    return COOPattern([rows, columns], shape, _index_dtype(targets, "the edges", ndim=1))


@_on_device_of_indices
def checked_rows(indices: Array, shape: Shape, values_shape: Shape) -> RowPattern:
    index_dtype = _index_dtype(indices, "indices", ndim=1)
    if not shape:
        raise ValueError("a RowTensor needs at least one axis, but its shape is ()")
    _check_values(values_shape, len(indices), shape[1:])
    return RowPattern([_checked_copy(indices, shape[0], "indices[{}]")], shape, index_dtype)


def _index_dtype(indices: Array, name: str, ndim: int) -> DType:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {indices.dtype}")
    if indices.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-D, not of shape {indices.shape}")
    return int64 if indices.itemsize == 8 else np.promote_types(indices.dtype, int16)


def _check_values(values_shape: Shape, nnz: int, entry_shape: Shape) -> None:
    if values_shape != (nnz, *entry_shape):
        raise ValueError(
            f"values must have shape {(nnz, *entry_shape)}, with one row for each of the {nnz} "
            f"indices, not {values_shape}"
        )


def _checked_copy(positions: Array, extent: int, place: str) -> Array:
    """A copy of positions below `extent`. `place` is a template that names a bad one."""
    largest = []

    def copy_part(part: Array, out: Array) -> Array:
        # Read as unsigned, a negative number is beyond every extent that its dtype can reach.
        largest.append(int(part.view(f"u{part.itemsize}").max()))
        return part

    copy = kernels_of(positions).empty(positions.shape, position_dtype(extent))
    if not len(positions):
        return copy
    elementwise(copy_part, positions, out=copy)
    if max(largest) >= min(extent, np.iinfo(positions.dtype).max + 1):
        last = min(extent - 1, int(positions.max()))  # a number that the dtype can compare with
        bad = first_true((positions < 0) | (positions > last)) if last >= 0 else 0
        raise ValueError(
            f"{place.format(bad)} is {int(positions[bad])}, outside an axis of size {extent}"
        )
    return copy


def _stack_pointers(indptr: Array, matrices: int, rows: int, nnz: int) -> Array:
    """One running row pointer from those of a batch, which restart at 0 for each matrix."""
    kernels = kernels_of(indptr)
    stacked = kernels.zeros((matrices * rows + 1,), position_dtype(nnz))
    table = indptr.reshape(matrices, rows + 1 if matrices else 1)
    if (matrix := first_true(table[:, 0] != 0)) is not None:
        bad = matrix * (rows + 1)
        raise ValueError(f"indptr[{bad}] is {int(indptr[bad])}, but each matrix must start at 0")
    if (fall := first_true(table[:, 1:] < table[:, :-1])) is not None:
        matrix, row = divmod(fall, rows)
        bad = matrix * (rows + 1) + row + 1
        raise ValueError(
            f"indptr[{bad}] is {int(indptr[bad])}, less than the {int(indptr[bad - 1])} before it"
        )
    counts = table[:, -1]
    if matrices and int(counts.max()) > nnz:
        bad = int((counts > nnz).argmax()) * (rows + 1) + rows
        raise ValueError(f"indptr[{bad}] is {int(indptr[bad])}, past the {nnz} stored values")
    if (total := int(counts.sum(dtype=int64))) != nnz:
        raise ValueError(
            f"the row pointers up to indptr[{len(indptr) - 1}] cover {total} values, "
            f"but {nnz} are stored"
        )
    if nnz:
        by_matrix = stacked[1:].reshape(matrices, rows)
        by_matrix[...] = table[:, 1:]
        if matrices > 1:
            by_matrix[1:] += kernels.xp.cumsum(counts[:-1], dtype=stacked.dtype)[:, None]
    return stacked
