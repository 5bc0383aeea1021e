"""The members of the sparse tensors for indexing and statistics."""

from typing import Any

from msparse._arrays import Shape
from msparse._core.handles import Sparse
from msparse._core.scoping import scoped
from msparse._tensors.dense import Tensor
from msparse._toolbox import elements, indexing, statistics


class IndexingMembers(Sparse):
    __slots__ = ()
    __iter__ = None  # or else Python would subscript each of perhaps 10**12 empty rows

    @scoped
    def __getitem__(self, subscript: Any) -> Any:
        """A copy: sparse while a sparse axis remains, and dense for elements or paired arrays."""
        return indexing.get_item(self, subscript)

    @scoped
    def diagonal(self, offset: int = 0) -> Tensor:
        """Each matrix's dense diagonal, `offset` places above the main one."""
        return elements.diagonal(self, offset)

    @scoped
    def mean(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """Means that count absent entries as zeros, shaped like `sum`. Integers give floats."""
        return statistics.mean(self, axis, keepdims)

    @scoped
    def var(
        self,
        axis: int | Shape | None = None,
        keepdims: bool = True,
        *,
        correction: float | None = None,
        unbiased: bool | None = None,
    ) -> Tensor:
        """Squared deviations from `mean`, summed and divided by `n - correction` (default 1)."""
        return statistics.variance(self, axis, keepdims, unbiased, correction)

    @scoped
    def max(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """Maxima that count absent entries as zeros, shaped like `sum`. NaN propagates."""
        return statistics.extreme(self, axis, keepdims, is_max=True)

    @scoped
    def min(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """Minima that count absent entries as zeros, shaped like `sum`. NaN propagates."""
        return statistics.extreme(self, axis, keepdims, is_max=False)
