"""Grouped GEMM as a plan that can run many times, and as one call."""

from collections.abc import Sequence
from typing import NoReturn

from msparse._core.handles import DenseLike
from msparse._dense.products.blas import BoundProducts, checked_groups


class GroupedGemm:
    """`c[i] = alpha[g] * op(a[i]) @ op(b[i]) + beta[g] * c[i]`, checked once and run many times.

    Every argument but the buffers has an item for each group `g`. The plan keeps its buffers alive.

    Args:
        transa, transb: "T" if op transposes `a` or `b`, and "N" if it does not.
        m, n, k: op(a) is m by k, and op(b) is k by n.
        alpha, beta: The factors of the product and of `c`.
        a, b, c: Each lists `sum(group_size)` flat, column-major float32 or float64 buffers, group
            after group.
        lda, ldb, ldc: The distances between columns.
        group_size: The number of products in the group.

    Examples:
        >>> import msparse as ms
        >>> a, b, c = ms.tensor([1.0, 2.0, 3.0, 4.0]), ms.tensor([1.0, 10.0]), ms.zeros(2)
        >>> plan = ms.blas.GroupedGemm(
        ...     transa=["N"], transb=["N"], m=[2], n=[1], k=[2], alpha=[1.0], beta=[0.0],
        ...     a=[a], lda=[2], b=[b], ldb=[2], c=[c], ldc=[2], group_size=[1],
        ... )
        >>> plan.run()  # [[1, 3], [2, 4]] @ [1, 10]
        >>> c.tolist()
        [31.0, 42.0]
    """

    def __init__(
        self,
        transa: Sequence[str],
        transb: Sequence[str],
        m: Sequence[int],
        n: Sequence[int],
        k: Sequence[int],
        alpha: Sequence[float],
        a: Sequence[DenseLike],
        lda: Sequence[int],
        b: Sequence[DenseLike],
        ldb: Sequence[int],
        beta: Sequence[float],
        c: Sequence[DenseLike],
        ldc: Sequence[int],
        group_size: Sequence[int],
    ) -> None:
        groups = checked_groups(transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, group_size)
        self._bound = BoundProducts(groups, a, b, c)

    def run(self) -> None:
        """Update `c` from what the buffers hold now."""
        self._bound.run()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a GroupedGemm is bound to addresses, so it cannot be copied or pickled")


def gemm_grouped_batched(
    transa: Sequence[str],
    transb: Sequence[str],
    m: Sequence[int],
    n: Sequence[int],
    k: Sequence[int],
    alpha: Sequence[float],
    a: Sequence[DenseLike],
    lda: Sequence[int],
    b: Sequence[DenseLike],
    ldb: Sequence[int],
    beta: Sequence[float],
    c: Sequence[DenseLike],
    ldc: Sequence[int],
    group_size: Sequence[int],
) -> None:
    """Update `c` in place, as one run of a `GroupedGemm` with these arguments does."""
    GroupedGemm(transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, group_size).run()
