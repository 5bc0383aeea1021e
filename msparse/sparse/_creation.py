"""Paddle's constructors."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from msparse._base.arrays import Array
from msparse._base.devices import DeviceLike, resolve
from msparse._base.shapes import as_shape
from msparse._core.backends import device_of, working_on
from msparse._core.construction import dense_from, device_of_parts, has_device, index_array
from msparse._core.handles import wrap, wrap_sparse
from msparse._core.operands import as_dense, is_python_data
from msparse._core.patterns.validation import checked_coo
from msparse._tensors.dense import DenseLike, Tensor
from msparse._tensors.sparse.coo import COOTensor
from msparse._tensors.sparse.csr import CSRTensor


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
    values: Any, dtype: Any, place: DeviceLike | None, stop_gradient: bool, **indices: Any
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
    """One more than the largest index. Anything amiss is left to the constructor to report."""
    if not positions.size or positions.dtype.kind not in "iu":
        return 0
    with working_on(device_of(positions)):
        return max(int(positions.max()) + 1, 0)
