"""The members of the sparse tensors for indexing, structure, conversions and showing."""

from __future__ import annotations

from typing import Any, cast

from msparse._core.handles import COOTensor, CSRTensor, DenseLike, Operand, Sparse, SparseTensor
from msparse._core.patterns.pattern import COOPattern, CSRPattern
from msparse._core.scoping import scoped
from msparse._exchange import torch_tensors
from msparse._sparse import conversions, diagonals, formats, top_entries
from msparse._sparse.indexing import elements, subscripts
from msparse._tensors.arguments import shape_of
from msparse._tensors.dense import Tensor
from msparse._tensors.display import sparse_html
from msparse._tensors.queries import query
from msparse._tensors.spy import draw


class OperationMembers(Sparse):
    __slots__ = ()
    __iter__ = None  # or else Python would subscript each of perhaps 10**12 empty rows

    @scoped
    def __getitem__(self, subscript: object) -> Any:
        """`self[subscript]`, which is always a copy.

        Args:
            subscript: Integers, slices, integer arrays, masks, None and `...`, as in NumPy.

        Returns:
            A sparse tensor while a sparse axis remains, and a Tensor for elements or paired arrays.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A[1, 0].item()
            2.0
            >>> A[1:].to_dense().tolist()
            [[2.0, 3.0]]
            >>> A[[0, 1], [1, 1]].tolist()
            [0.0, 3.0]
        """
        return subscripts.get_item(self, subscript)

    @scoped
    def diagonal(self, offset: int = 0) -> Tensor:
        """Each matrix's dense diagonal, `offset` places above the main one."""
        return elements.diagonal(self, offset)

    @scoped
    def trace(self, offset: int = 0) -> Tensor:
        """The sum of each matrix's diagonal, `offset` places above the main one."""
        return diagonals.trace(self, offset)

    @scoped
    def with_diagonal(self, diagonal: Operand, offset: int = 0) -> SparseTensor:
        """A copy of this matrix that stores a vector, or one number, all along a diagonal."""
        return diagonals.with_diagonal(self, diagonal, offset)

    @scoped
    def topk(self, k: int) -> SparseTensor:
        """A copy with only the `k` largest stored entries of each row.

        Ties go to the lower column, and NaN counts as the largest.
        """
        return formats.snapshot(top_entries.topk(self, k), self)

    @scoped
    def to_sparse_csr(self) -> CSRTensor:
        """A coalesced CSR copy."""
        return formats.snapshot(formats.as_csr(formats.coalesced(self)), self)

    @scoped
    def to_sparse_coo(self, sparse_dim: int | None = None) -> COOTensor:
        """A coalesced COO copy with `sparse_dim` sparse axes: by default, as many as now."""
        count = self._pattern.sparse_ndim if sparse_dim is None else sparse_dim
        return formats.snapshot(conversions.with_sparse_axes(self, count), self)

    @query
    def is_sparse(self) -> bool:
        """True, in every sparse format."""
        return True

    @query
    def is_sparse_csr(self) -> bool:
        """Whether this is a CSRTensor."""
        return type(self._pattern) is CSRPattern

    def is_sparse_coo(self) -> bool:
        """Whether this is a COOTensor."""
        return type(self._pattern) is COOPattern

    @scoped
    def is_coalesced(self) -> bool:
        """Whether the entries are sorted and distinct."""
        return self._pattern.is_canonical

    def sparse_dim(self) -> int:
        """The number of axes that are indexed, batch axes included."""
        return self._pattern.sparse_ndim

    def dense_dim(self) -> int:
        """The number of trailing axes that lie in the values."""
        return len(self._pattern.entry_shape)

    def is_same_shape(self, y: DenseLike | Sparse) -> bool:
        """Whether `y`, sparse or dense, has this shape."""
        return self._pattern.shape == shape_of(y)

    def spy(self, ax: Any = None) -> Any:
        """Draw where entries are stored, on `ax` or in a new figure. Returns the Matplotlib Axes.

        Each of at most 256 by 256 blocks is coloured by its stored entries per cell, zeros and
        duplicates included, and is blank only if it has none. The last two sparse axes are drawn,
        with the matrices of a batch on top of each other.
        """
        return draw(self._pattern, ax)

    def _repr_html_(self) -> str:
        return sparse_html(cast(SparseTensor, self))

    @scoped
    def to_torch(self) -> Any:
        """A torch tensor with shared values and copied indices: CSR from CSR, and otherwise COO.

        Values that are read-only or not contiguous are copied. So are those of CSR with unsorted
        or repeated columns, which PyTorch forbids. A tensor that requires grad must be detached.
        """
        return torch_tensors.sparse_to_torch(self)
