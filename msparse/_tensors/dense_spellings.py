"""The members that Paddle gives to dense and sparse tensors alike, for the dense one."""

from typing import TYPE_CHECKING, Any, Self

from msparse._arrays import Shape
from msparse._core.handles import Dense, Sparse
from msparse._core.pattern import CSRPattern
from msparse._core.scoping import scoped
from msparse._dtypes import int64
from msparse._primitives import conversions, densify
from msparse._primitives.construction import as_input

if TYPE_CHECKING:
    from msparse._tensors.coo import COOTensor
    from msparse._tensors.csr import CSRTensor


def shape_of(tensor: Any) -> Shape:
    return tensor._pattern.shape if isinstance(tensor, Sparse) else as_input(tensor).shape


class DenseSpellingMembers(Dense):
    __slots__ = ()

    @scoped
    def to_sparse_csr(self) -> "CSRTensor":
        """`to_csr`, with int64 indices as in Paddle."""
        return conversions.with_index_dtype(densify.from_dense(self, CSRPattern), int64)

    @scoped
    def to_sparse_coo(self, sparse_dim: int | None = None) -> "COOTensor":
        """COO with int64 indices along the first `sparse_dim` axes, by default all of them."""
        count = self._array.ndim if sparse_dim is None else sparse_dim
        return conversions.with_index_dtype(conversions.blocks_of_dense(self, count), int64)

    def to_dense(self) -> Self:
        """This tensor itself."""
        return self

    def is_sparse(self) -> bool:
        """False: this tensor is dense."""
        return False

    def is_sparse_csr(self) -> bool:
        """False: this tensor is dense."""
        return False

    def is_sparse_coo(self) -> bool:
        """False: this tensor is dense."""
        return False

    def sparse_dim(self) -> int:
        """0: no axis is sparse."""
        return 0

    def dense_dim(self) -> int:
        """The number of axes, which are all dense."""
        return self._array.ndim

    def is_same_shape(self, y: Any) -> bool:
        """Whether `y`, sparse or dense, has this shape."""
        return self._array.shape == shape_of(y)
