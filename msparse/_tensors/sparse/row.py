"""Sparse sets of dense rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msparse._base.arrays import Shape
from msparse._base.shapes import as_shape
from msparse._core.construction import device_of_parts, index_array
from msparse._core.handles import DenseLike, public_class_for, wrap
from msparse._core.operands import as_kept
from msparse._core.patterns.pattern import RowPattern
from msparse._core.patterns.validation import checked_rows
from msparse._core.scoping import scoped
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.coo import COOTensor


@public_class_for(RowPattern)
class RowTensor(SparseTensor):
    """A tensor that stores whole rows: `values[k]` is row `indices[k]`, and the rest are absent.

    Args:
        indices: The number of each stored row. They are copied.
        values: The rows, of shape `(len(indices), *shape[1:])`. A Tensor is shared, and any other
            array copied.
        shape: The shape of the dense equivalent.
        row_tensor: In place of the others, a RowTensor whose pattern and values to share.

    Examples:
        >>> import msparse as ms
        >>> ms.RowTensor([2], [[1.0, 2.0]], (3, 2)).to_dense().tolist()
        [[0.0, 0.0], [0.0, 0.0], [1.0, 2.0]]
    """

    __slots__ = ()
    _FORMAT = RowPattern
    _pattern: RowPattern

    def __init__(
        self,
        indices: DenseLike | None = None,
        values: DenseLike | None = None,
        shape: Sequence[int] | None = None,
        row_tensor: RowTensor | None = None,
    ) -> None:
        if not self._copies(row_tensor, "row_tensor", indices=indices, values=values, shape=shape):
            device, shape = device_of_parts(values, indices), as_shape(shape)
            stored = as_kept(values, "values", device)
            if stored.shape == (0,) and shape[1:]:  # an empty list cannot show its other axes
                stored = wrap(stored._array.reshape(0, *shape[1:]))
            rows = index_array(indices, "indices", device)
            self._assemble(checked_rows(rows, shape, stored.shape), stored)

    @property
    @scoped
    def indices(self) -> Tensor:
        """The number of each stored row. Read-only."""
        return self._exposed(self._pattern.public_indices[:, 0])

    @property
    def dense_shape(self) -> Shape:
        """MindSpore's name for `shape`."""
        return self.shape

    if TYPE_CHECKING:

        @property
        def T(self) -> COOTensor: ...  # type: ignore[override]

    def to_tuple(self) -> tuple[Tensor, Tensor, Shape]:
        """`(indices, values, shape)`."""
        return self.indices, self.values, self.shape
