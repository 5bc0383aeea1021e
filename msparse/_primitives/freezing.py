"""`optimize()`: the one operation that may keep something derived from values."""

from typing import Any

from msparse import _dtypes
from msparse._core.graph import record, unchanged
from msparse._core.handles import Sparse, wrap, wrap_sparse
from msparse._primitives import formats


def optimized(sparse: Sparse) -> Any:
    """A canonical CSR copy with read-only values, laid out for repeated products."""
    matrices = formats.snapshot(formats.compressed(formats.coalesced(sparse)), sparse)
    pattern, values = matrices._pattern, matrices._values._array
    locked = record(wrap(pattern.kernels.read_only(values)), (matrices._values, unchanged))
    frozen = wrap_sparse(pattern, locked)
    if pattern.plain_matrix and values.dtype != _dtypes.float16:
        frozen._frozen_mv = pattern.kernels.frozen_mv(pattern.plain_matrix, values)
    return frozen
