"""The shapes of a product: its operands as batches of matrices, and how two batches broadcast."""

from typing import NamedTuple

from msparse._base.arrays import Array, Shape
from msparse._core.handles import Sparse


class Batches(NamedTuple):
    """The batch axes of two operands and of their product, padded with ones to one length.

    `folded` lists the axes that only the right operand has. Products treat them as more columns.
    `fold` and `unfold` also take torch tensors.
    """

    left: Shape = ()
    right: Shape = ()
    result: Shape = ()
    folded: tuple[int, ...] = ()

    def fold(self, array: Array, batch: Shape) -> Array:
        """View matrices that have this batch with the folded axes between their own two."""
        if not self.folded:
            return array
        return _permuted(array.reshape(*batch, *array.shape[-2:]), self._folded_order())

    def unfold(self, array: Array, batch: Shape, shape: Shape) -> Array:
        """Undo `fold`, giving `shape`. The folded `array` may have any shape of the same size."""
        if not self.folded:
            return array.reshape(shape)
        padded, order = (*batch, *shape[-2:]), self._folded_order()
        folded = array.reshape([padded[axis] for axis in order])
        return _permuted(folded, [order.index(axis) for axis in range(len(order))]).reshape(shape)

    def _folded_order(self) -> list[int]:
        folded, last = self.folded, len(self.result) + 1
        return [*(axis for axis in range(last) if axis not in folded), *folded, last]

    def right_batch(self, left_ndim: int) -> Shape:
        """The right batch without its folded axes, for a left operand of `left_ndim` axes."""
        if left_ndim == 2:
            return ()
        extents = [1 if axis in self.folded else it for axis, it in enumerate(self.right)]
        return tuple(extents[2 - left_ndim :])


NO_BATCHES = Batches()


def _permuted(array: Array, order: list[int]) -> Array:
    return array.permute(order) if hasattr(array, "permute") else array.transpose(order)


def product_batches(left: Shape, right: Shape) -> Batches:
    """Check that two shapes of at least two axes can be multiplied."""
    if left[-1] != right[-2]:
        raise ValueError(
            f"cannot multiply shapes {left} and {right}: "
            f"the first has {left[-1]} columns and the second {right[-2]} rows"
        )
    if (ndim := max(len(left), len(right))) == 2:
        return NO_BATCHES
    left_batch, right_batch = ((1,) * (ndim - len(shape)) + shape[:-2] for shape in (left, right))
    pairs = list(zip(left_batch, right_batch, strict=True))
    # `torch.compile` would misjudge `1 in pair` for sizes that it keeps symbolic.
    if any(first != second and first != 1 and second != 1 for first, second in pairs):
        raise ValueError(f"cannot multiply shapes {left} and {right}: their batch axes differ")
    result = tuple(second if first == 1 else first for first, second in pairs)
    folded = tuple(axis for axis, (first, second) in enumerate(pairs) if first == 1 != second)
    return Batches(left_batch, right_batch, result, folded)


def require_axes(dense_shape: Shape) -> None:
    if not dense_shape:
        raise ValueError("the dense operand of a product needs at least one axis")


def require_matrices(sparse: Sparse) -> None:
    pattern = sparse._pattern
    if len(pattern.shape) < 2:
        raise ValueError(f"a sparse factor needs at least two axes, not shape {pattern.shape}")
    if pattern.sparse_ndim > 1 and pattern.entry_shape:
        raise ValueError(
            f"cannot multiply a matrix whose entries are arrays: shape {pattern.shape} "
            f"ends in the dense axes {pattern.entry_shape}"
        )
