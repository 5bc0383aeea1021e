"""Coordinate lists."""

from __future__ import annotations

from collections.abc import Sequence

from msparse._base.arrays import Shape
from msparse._base.shapes import as_shape
from msparse._core.construction import device_of_parts, index_array
from msparse._core.handles import DenseLike, public_class_for
from msparse._core.operands import as_kept, require_format
from msparse._core.patterns.pattern import COOPattern
from msparse._core.patterns.validation import checked_coo
from msparse._core.scoping import scoped
from msparse._sparse import arithmetic
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor


@public_class_for(COOPattern)
class COOTensor(SparseTensor):
    """A sparse tensor that holds `values[k]` at the position `indices[k]`.

    Args:
        indices: The positions, of shape (nnz, sparse axes). They are copied.
        values: The stored values. A Tensor is shared, and any other array copied.
        shape: The shape of the dense equivalent. Axes past the sparse ones are dense, and lie in
            the values.
        coo_tensor: In place of the others, a COOTensor whose pattern and values to share.

    Examples:
        >>> import msparse as ms
        >>> A = ms.COOTensor([[0, 0], [1, 0], [1, 2]], [1.0, 2.0, 3.0], (2, 3))
        >>> A.to_dense().tolist()
        [[1.0, 0.0, 0.0], [2.0, 0.0, 3.0]]
    """

    __slots__ = ()
    _FORMAT = COOPattern
    _pattern: COOPattern

    def __init__(
        self,
        indices: DenseLike | None = None,
        values: DenseLike | None = None,
        shape: Sequence[int] | None = None,
        coo_tensor: COOTensor | None = None,
    ) -> None:
        if not self._copies(coo_tensor, "coo_tensor", indices=indices, values=values, shape=shape):
            device = device_of_parts(values, indices)
            stored = as_kept(values, "values", device)
            positions = index_array(indices, "indices", device)
            pattern = checked_coo(positions, as_shape(shape), stored.shape, by_axis=False)
            self._assemble(pattern, stored)

    @property
    @scoped
    def indices(self) -> Tensor:
        """The position of each value, with the shape (nnz, sparse axes). Read-only."""
        return self._exposed(self._pattern.public_indices)

    @scoped
    def add(self, other: COOTensor, thresh: Tensor | float) -> COOTensor:
        """The sum, without the entries that both have and whose magnitude is below `thresh`."""
        require_format(COOTensor, other=other)
        return arithmetic.add_above(self, other, thresh)

    def to_tuple(self) -> tuple[Tensor, Tensor, Shape]:
        """`(indices, values, shape)`."""
        return self.indices, self.values, self.shape
