"""The members of the sparse tensors for statistics, in which absent entries count as zeros."""

from __future__ import annotations

from typing import Literal

from msparse._base.arrays import Shape
from msparse._core.handles import Sparse
from msparse._core.scoping import scoped
from msparse._sparse.reductions import statistics
from msparse._sparse.reductions.sums import sum_axes
from msparse._tensors.dense import Tensor


class StatisticMembers(Sparse):
    __slots__ = ()

    @scoped
    def sum(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """Dense sums along an axis or a tuple of them, which `keepdims` keeps with size 1.

        With no `axis`, the sum of everything, which has no axes. Bools and integers give int64.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.sum().item()
            6.0
            >>> A.sum(1).tolist()
            [[1.0], [5.0]]
            >>> A.sum(1, keepdims=False).tolist()
            [1.0, 5.0]
        """
        return sum_axes(self, axis, keepdims)

    @scoped
    def mean(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """Means that count absent entries as zeros, shaped like `sum`. Integers give floats.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.mean(1).tolist()
            [[0.5], [2.5]]
        """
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
        """Maxima that count absent entries as zeros, shaped like `sum`. NaN propagates.

        Their positions come from `argmax`.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[-1.0, 0.0], [-2.0, -3.0]]).to_csr()
            >>> A.max(1).tolist()
            [[0.0], [-2.0]]
        """
        return statistics.extreme(self, axis, keepdims, is_max=True)

    @scoped
    def min(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """Minima that count absent entries as zeros, shaped like `sum`. NaN propagates."""
        return statistics.extreme(self, axis, keepdims, is_max=False)

    @scoped
    def argmax(self, axis: int | None = None, keepdims: bool = True) -> Tensor:
        """The first index of `max` along `axis` or in the flat tensor, shaped like `sum`."""
        return statistics.position_of_extreme(self, axis, keepdims, is_max=True)

    @scoped
    def argmin(self, axis: int | None = None, keepdims: bool = True) -> Tensor:
        """The first index of `min` along `axis` or in the flat tensor, shaped like `sum`."""
        return statistics.position_of_extreme(self, axis, keepdims, is_max=False)

    @scoped
    def count_nonzero(self, axis: int | Shape | None = None, keepdims: bool = True) -> Tensor:
        """The number of elements that are not zero, shaped like `sum`."""
        return statistics.count_nonzero(self, axis, keepdims)

    @scoped
    def nonzero(self) -> tuple[Tensor, ...]:
        """For each axis, the int64 positions of the elements that are not zero, in sorted order."""
        return statistics.nonzero(self)

    @scoped
    def norm(
        self,
        ord: float | Literal["fro"] | None = None,
        axis: int | Shape | None = None,
        keepdims: bool = True,
    ) -> Tensor:
        """NumPy's norms, shaped like `sum`. The default is the root of the sum of squares.

        Along one axis, `ord` is 0, a positive number, `inf` or `-inf`. Over two, it is "fro", 1,
        -1, `inf` or `-inf`.
        """
        return statistics.norm(self, ord, axis, keepdims)
