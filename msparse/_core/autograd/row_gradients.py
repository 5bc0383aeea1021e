"""Adding to a RowTensor `grad`, at a cost that does not grow with the rows that it has."""

from typing import NamedTuple, cast

from msparse._base.arrays import Array, position_dtype
from msparse._base.dtypes import int64
from msparse._core.autograd.graph import Node
from msparse._core.autograd.views import detached
from msparse._core.backends import kernels_for
from msparse._core.handles import Dense, Sparse, SparseTensor, wrap, wrap_sparse
from msparse._core.patterns.pattern import RowPattern


class RowBuffer(NamedTuple):
    """Arrays that start with the rows of `gradient`, and have room for more."""

    gradient: Sparse
    indices: Array
    values: Dense


def append_rows(node: Node, indices: Array, values: Array) -> None:
    """Add new arrays of rows to the `grad` of `node`, which is a RowTensor or None."""
    earlier, buffer = cast(Sparse | None, node.grad), node.row_buffer
    if earlier is None:
        node.grad = _row_tensor(node, indices, wrap(values))
        return
    start = earlier._pattern.nnz
    stop = start + len(indices)
    if buffer is None or buffer.gradient is not earlier or len(buffer.indices) < stop:
        buffer = _new_buffer(node, earlier, capacity=start + stop)
    buffer.indices[start:stop], buffer.values._array[start:stop] = indices, values
    used = detached(buffer.values)
    used._array = used._array[:stop]
    gradient = _row_tensor(node, buffer.indices[:stop], used)
    node.row_buffer, node.grad = buffer._replace(gradient=gradient), gradient


def _new_buffer(node: Node, gradient: Sparse, capacity: int) -> RowBuffer:
    kernels, pattern = kernels_for(node.device), gradient._pattern
    indices = kernels.empty((capacity,), position_dtype(node.shape[0]))
    values = kernels.empty((capacity, *node.shape[1:]), node.dtype)
    indices[: pattern.nnz] = pattern.coordinates()[0]
    values[: pattern.nnz] = gradient._values._array
    return RowBuffer(gradient, indices, wrap(values))


def _row_tensor(node: Node, indices: Array, values: Dense) -> SparseTensor:
    return wrap_sparse(RowPattern([indices], node.shape, int64), values)
