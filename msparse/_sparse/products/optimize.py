"""`optimize()`: a frozen copy of the values, in a layout for repeated products."""

from msparse._base import dtypes
from msparse._core.handles import CSRTensor, Sparse
from msparse._sparse import formats


def optimized(sparse: Sparse) -> CSRTensor:
    """A canonical CSR copy with read-only values, laid out for repeated products."""
    frozen = formats.snapshot(formats.as_csr(formats.coalesced(sparse)), sparse)
    freeze(frozen)
    return frozen


def freeze(sparse: Sparse) -> None:
    """Make the values of a canonical CSR tensor read-only. They must have no writable alias."""
    pattern, values = sparse._pattern, sparse._values._array
    sparse._values._array = pattern.kernels.read_only(values)
    if pattern.plain_matrix and values.dtype != dtypes.float16:
        sparse._optimized_mv = pattern.kernels.optimized_mv(pattern.plain_matrix, values)
