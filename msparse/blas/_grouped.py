"""The public calls."""

from collections.abc import Sequence
from typing import Any

from msparse._dense.products.blas_arguments import checked_groups
from msparse._dense.products.blas_buffers import BoundProducts


class GroupedGemm:
    """`c[i] = alpha[g] * op(a[i]) @ op(b[i]) + beta[g] * c[i]`, checked once and run many times.

    `a`, `b` and `c` list `sum(group_size)` flat, column-major float32 or float64 buffers, group
    after group. Every other argument has an item for each group `g`. op(a) is m by k and op(b) is
    k by n, where op transposes if `transa` or `transb` is "T" and not if it is "N". `lda`, `ldb`
    and `ldc` are the distances between columns. The plan keeps its buffers alive.
    """

    def __init__(
        self,
        transa: Sequence[str],
        transb: Sequence[str],
        m: Sequence[int],
        n: Sequence[int],
        k: Sequence[int],
        alpha: Sequence[float],
        a: Sequence[Any],
        lda: Sequence[int],
        b: Sequence[Any],
        ldb: Sequence[int],
        beta: Sequence[float],
        c: Sequence[Any],
        ldc: Sequence[int],
        group_size: Sequence[int],
    ) -> None:
        groups = checked_groups(transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, group_size)
        self._bound = BoundProducts(groups, a, b, c)

    def run(self) -> None:
        """Update `c` from what the buffers hold now."""
        self._bound.run()

    def __reduce__(self) -> Any:
        raise TypeError("a GroupedGemm is bound to addresses, so it cannot be copied or pickled")


def gemm_grouped_batched(
    transa: Sequence[str],
    transb: Sequence[str],
    m: Sequence[int],
    n: Sequence[int],
    k: Sequence[int],
    alpha: Sequence[float],
    a: Sequence[Any],
    lda: Sequence[int],
    b: Sequence[Any],
    ldb: Sequence[int],
    beta: Sequence[float],
    c: Sequence[Any],
    ldc: Sequence[int],
    group_size: Sequence[int],
) -> None:
    """Update `c` in place, as one run of a `GroupedGemm` with these arguments does."""
    GroupedGemm(transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, group_size).run()
