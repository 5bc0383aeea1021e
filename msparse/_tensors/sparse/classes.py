"""The class of each sparse format, with its constructor and its index arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msparse._base.arrays import Shape
from msparse._base.shapes import as_shape
from msparse._core.construction import device_of_parts, index_array
from msparse._core.handles import DenseLike, public_class_for, wrap
from msparse._core.operands import as_kept, require_format
from msparse._core.patterns.pattern import COOPattern, CSRPattern, RowPattern
from msparse._core.patterns.validation import checked_coo, checked_csr, checked_rows
from msparse._core.scoping import scoped
from msparse._sparse import arithmetic
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor


@public_class_for(CSRPattern)
class CSRTensor(SparseTensor):
    """A sparse matrix whose row `i` is `values[indptr[i]:indptr[i + 1]]`, in those `indices`.

    With 1-D values, axes before the last two are a batch, and `indptr` holds the pointers of one
    matrix after another, each starting at 0. Further axes of the values are dense axes at the end
    of `shape`.

    Args:
        indptr: Where each row starts among the values, and where the last ends. It is copied.
        indices: The column of each value. They are copied.
        values: The stored values. A Tensor is shared, and any other array copied.
        shape: The shape of the dense equivalent.
        csr_tensor: In place of the others, a CSRTensor whose pattern and values to share.

    Examples:
        >>> import msparse as ms
        >>> A = ms.CSRTensor([0, 1, 3], [0, 0, 2], [1.0, 2.0, 3.0], (2, 3))
        >>> A.to_dense().tolist()
        [[1.0, 0.0, 0.0], [2.0, 0.0, 3.0]]
    """

    __slots__ = ()
    _FORMAT = CSRPattern
    _PARTS = ("indptr", "indices", "values")
    _pattern: CSRPattern

    def __init__(
        self,
        indptr: DenseLike | None = None,
        indices: DenseLike | None = None,
        values: DenseLike | None = None,
        shape: Sequence[int] | None = None,
        csr_tensor: CSRTensor | None = None,
    ) -> None:
        parts = {"indptr": indptr, "indices": indices, "values": values, "shape": shape}
        if not self._copies(csr_tensor, "csr_tensor", **parts):
            device = device_of_parts(values, indices, indptr)
            stored = as_kept(values, "values", device)
            pointers = index_array(indptr, "indptr", device)
            columns = index_array(indices, "indices", device)
            self._assemble(checked_csr(pointers, columns, as_shape(shape), stored.shape), stored)

    @property
    @scoped
    def indptr(self) -> Tensor:
        """Where each row starts among the values. Read-only."""
        return self._exposed(self._pattern.public_indptr)

    @property
    @scoped
    def indices(self) -> Tensor:
        """The column of each value. Read-only."""
        return self._exposed(self._pattern.public_indices)

    def crows(self) -> Tensor:
        """Paddle's name for `indptr`."""
        return self.indptr

    def cols(self) -> Tensor:
        """Paddle's name for `indices`."""
        return self.indices

    @scoped
    def add(self, b: CSRTensor, alpha: Tensor | complex, beta: Tensor | complex) -> CSRTensor:
        """`alpha * self + beta * b`, stored wherever either has an entry."""
        require_format(CSRTensor, b=b)
        return arithmetic.add_scaled(self, b, alpha, beta)

    def to_tuple(self) -> tuple[Tensor, Tensor, Tensor, Shape]:
        """`(indptr, indices, values, shape)`."""
        return self.indptr, self.indices, self.values, self.shape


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
