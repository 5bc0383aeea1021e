"""The indices of one compressed sparse matrix, as kernels take them."""

from msparse._base.arrays import Array, position_dtype
from msparse._base.plans import PlanCache

_POINTERS_PER_ITEM, _FEW_POINTERS = 32, 1 << 21


class CSRIndex(PlanCache):
    """Valid, immutable row pointers and column indices, with the plans derived from them."""

    __slots__ = ("columns", "indices", "indptr", "nnz", "rows")

    def __init__(self, indptr: Array, indices: Array, columns: int, narrows: bool = True) -> None:
        """Without `narrows` the arrays keep their dtypes, which spares a copy of borrowed ones."""
        super().__init__(indices)
        self.rows: int = len(indptr) - 1
        self.columns = columns
        self.nnz: int = len(indices)
        self.indptr = indptr.astype(position_dtype(self.nnz), copy=False) if narrows else indptr
        self.indices = indices.astype(position_dtype(columns), copy=False) if narrows else indices

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes

    def _admits(self, plan: object) -> bool:
        return is_in_proportion(plan, self.nnz + self.rows)


def is_in_proportion(plan: object, items: int) -> bool:
    """Whether the row pointers in a plan are few enough to keep for `items` entries and rows."""
    parts = plan if isinstance(plan, tuple) else [plan]
    indexes = (getattr(part, "csr", part) for part in parts)
    most = max(_POINTERS_PER_ITEM * items, _FEW_POINTERS)
    return all(each.rows <= most for each in indexes if isinstance(each, CSRIndex))
