"""The members that show a tensor: as a picture, and in a notebook."""

from typing import Any

from msparse._core.handles import Dense, Sparse
from msparse._tensors.display import dense_html, sparse_html
from msparse._tensors.picture import draw


class DenseShowingMembers(Dense):
    __slots__ = ()

    def _repr_html_(self) -> str:
        return dense_html(self)


class SparseShowingMembers(Sparse):
    __slots__ = ()

    def spy(self, ax: Any = None) -> Any:
        """Draw where entries are stored, on `ax` or in a new figure. Returns the Matplotlib Axes.

        Each of at most 256 by 256 blocks is coloured by its stored entries per cell, zeros and
        duplicates included, and is blank only if it has none. The last two sparse axes are drawn,
        with the matrices of a batch on top of each other.
        """
        return draw(self._pattern, ax)

    def _repr_html_(self) -> str:
        return sparse_html(self)
