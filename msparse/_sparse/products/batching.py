"""What all products share: operands as batches of matrices, and how two batches broadcast."""

from typing import NamedTuple, cast

from msparse._base.arrays import Array, Shape
from msparse._core.handles import CSRTensor, Sparse
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern
from msparse._sparse import formats


class Batches(NamedTuple):
    """The batch axes of two operands and of their product, padded with ones to one length."""

    left: Shape
    right: Shape
    result: Shape

    @property
    def folded(self) -> list[int]:
        """The axes that only the right operand has. Products treat them as more columns."""
        return [axis for axis, extent in enumerate(self.left) if extent == 1 != self.right[axis]]

    def fold(self, array: Array, batch: Shape) -> Array:
        """A view of matrices with the given batch, whose folded axes come between their own two."""
        if not self.folded:
            return array
        return array.reshape(*batch, *array.shape[-2:]).transpose(self._folded_order())

    def unfold(self, array: Array, batch: Shape, matrix_shape: Shape) -> Array:
        """The reverse of `fold`, from any shape of the same size."""
        shape, order = (*batch, *matrix_shape), self._folded_order()
        folded = array.reshape([shape[axis] for axis in order])
        return folded.transpose([order.index(axis) for axis in range(len(order))])

    def _folded_order(self) -> list[int]:
        folded, last = self.folded, len(self.result) + 1
        return [*(axis for axis in range(last) if axis not in folded), *folded, last]

    def right_batch(self, left_ndim: int) -> Shape:
        """The right batch without its folded axes, for a left operand of `left_ndim` axes."""
        extents = [
            1 if left == 1 else right for left, right in zip(self.left, self.right, strict=True)
        ]
        return tuple(extents[len(extents) - (left_ndim - 2) :])


def product_batches(left: Shape, right: Shape) -> Batches:
    """Check that two shapes of at least two axes can be multiplied."""
    if left[-1] != right[-2]:
        raise ValueError(
            f"cannot multiply shapes {left} and {right}: "
            f"the first has {left[-1]} columns and the second {right[-2]} rows"
        )
    ndim = max(len(left), len(right))
    left_batch, right_batch = ((1,) * (ndim - len(shape)) + shape[:-2] for shape in (left, right))
    pairs = list(zip(left_batch, right_batch, strict=True))
    if any(first != second and 1 not in (first, second) for first, second in pairs):
        raise ValueError(f"cannot multiply shapes {left} and {right}: their batch axes differ")
    result = tuple(second if first == 1 else first for first, second in pairs)
    return Batches(left_batch, right_batch, result)


def require_matrices(sparse: Sparse) -> None:
    pattern = sparse._pattern
    if len(pattern.shape) < 2:
        raise ValueError(f"a sparse factor needs at least two axes, not shape {pattern.shape}")
    if pattern.sparse_ndim > 1 and pattern.entry_shape:
        raise ValueError(
            f"cannot multiply a matrix whose entries are arrays: shape {pattern.shape} "
            f"ends in the dense axes {pattern.entry_shape}"
        )


def as_matrices(sparse: Sparse) -> CSRTensor:
    """`sparse` as CSR without duplicates: they must meet an infinity or a cast as one number."""
    pattern = sparse._pattern
    if isinstance(pattern, CSRPattern) and rearrange.coalescing(pattern).merging is None:
        return cast(CSRTensor, sparse)
    return formats.as_csr(formats.coalesced(sparse))
