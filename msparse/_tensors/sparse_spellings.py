"""The members of the sparse tensors for Paddle's names."""

from typing import TYPE_CHECKING, Any

from msparse._core.handles import Sparse
from msparse._core.pattern import COOPattern, CSRPattern
from msparse._core.scoping import scoped
from msparse._primitives import conversions, formats
from msparse._tensors.dense_spellings import shape_of

if TYPE_CHECKING:
    from msparse._tensors.coo import COOTensor
    from msparse._tensors.csr import CSRTensor


class SpellingMembers(Sparse):
    __slots__ = ()

    @scoped
    def to_sparse_csr(self) -> "CSRTensor":
        """A coalesced CSR copy."""
        return formats.snapshot(formats.compressed(formats.coalesced(self)), self)

    @scoped
    def to_sparse_coo(self, sparse_dim: int | None = None) -> "COOTensor":
        """A coalesced COO copy with `sparse_dim` sparse axes: by default, as many as now."""
        count = self._pattern.sparse_ndim if sparse_dim is None else sparse_dim
        return formats.snapshot(conversions.with_sparse_axes(self, count), self)

    def is_sparse(self) -> bool:
        """True, in every sparse format."""
        return True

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
        return len(self._pattern.dense_shape)

    def is_same_shape(self, y: Any) -> bool:
        """Whether `y`, sparse or dense, has this shape."""
        return self._pattern.shape == shape_of(y)
