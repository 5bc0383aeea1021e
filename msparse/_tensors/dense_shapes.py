"""The members of `Tensor` for indexing, shapes and filling."""

from typing import TYPE_CHECKING

from msparse._core.handles import Dense
from msparse._dense.shapes import joining, layout, reading, writing

if TYPE_CHECKING:
    from msparse._tensors.dense import Tensor


class ShapeMembers(Dense):
    __slots__ = ()

    __getitem__ = reading.get_item
    gather = reading.gather
    index_select = reading.index_select
    masked_select = reading.masked_select

    __setitem__ = writing.set_item
    copy_ = writing.copy_
    fill_ = writing.fill_
    zero_ = writing.zero_

    chunk = joining.chunk
    split = joining.split

    clone = layout.clone
    contiguous = layout.contiguous
    flatten = layout.flatten
    permute = layout.permute
    reshape = layout.reshape
    squeeze = layout.squeeze
    t = layout.t
    transpose = layout.transpose
    unsqueeze = layout.unsqueeze

    @property
    def T(self) -> "Tensor":
        """A view with the last two axes swapped. With fewer axes, nothing moves."""
        return layout.matrix_transpose(self)
