"""The indices of one compressed sparse matrix, as kernels take them."""

from typing import Any, Self

from msparse._base.arrays import Array, position_dtype
from msparse._base.plans import PlanCache

_POINTERS_PER_ITEM, _FEW_POINTERS = 32, 1 << 21


class CSRIndex(PlanCache):
    """Valid, immutable row pointers and column indices, with the plans derived from them."""

    __slots__ = ("columns", "indices", "indptr", "nnz", "rows")

    def __init__(self, indptr: Array, indices: Array, columns: int) -> None:
        super().__init__()
        self.rows: int = len(indptr) - 1
        self.columns = columns
        self.nnz: int = len(indices)
        self.indptr = indptr.astype(position_dtype(self.nnz), copy=False)
        self.indices = indices.astype(position_dtype(columns), copy=False)

    @classmethod
    def borrowing(cls, indptr: Array, indices: Array, columns: int) -> Self:
        """Another library's arrays, for the length of one call, in the dtypes that they have."""
        borrowed = cls(indptr[:1], indices[:0], columns)
        borrowed.indptr, borrowed.rows = indptr, len(indptr) - 1
        borrowed.indices, borrowed.nnz = indices, len(indices)
        return borrowed

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes

    def _admits(self, plan: Any) -> bool:
        return is_in_proportion(plan, self.nnz + self.rows)


def is_in_proportion(plan: Any, items: int) -> bool:
    """Whether a plan for so many entries and rows has no pointers for a long, empty axis."""
    parts = plan if isinstance(plan, tuple) else [plan]
    indexes = (getattr(part, "csr", part) for part in parts)
    most = max(_POINTERS_PER_ITEM * items, _FEW_POINTERS)
    return all(each.rows <= most for each in indexes if isinstance(each, CSRIndex))
