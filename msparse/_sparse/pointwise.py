"""Functions of each stored value. Most are not linear, so duplicates are added up first."""

from msparse._base.arrays import DType
from msparse._core.autograd.graph import record, unchanged
from msparse._core.handles import AnySparse, Sparse, wrap, wrap_like
from msparse._core.operands import require_format
from msparse._dense.pointwise import evaluation
from msparse._dense.pointwise.table import Operation
from msparse._sparse.formats import coalesced


def cast(sparse: AnySparse, dtype: DType) -> AnySparse:
    sparse = coalesced(sparse)
    result = wrap(sparse._pattern.kernels.cast(sparse._values._array, dtype))
    return wrap_like(sparse, record(result, (sparse._values, unchanged)))


def mapped(operation: Operation, sparse: AnySparse, *numbers: complex) -> AnySparse:
    """`operation` on each stored value. Absent entries stay absent."""
    require_format(Sparse, x=sparse)
    merged = coalesced(sparse)
    return wrap_like(merged, evaluation.apply(operation, merged._values, *numbers))
