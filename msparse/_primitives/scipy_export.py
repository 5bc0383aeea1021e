"""Sparse tensors as SciPy's sparse arrays."""

from typing import Any

from msparse import _dtypes
from msparse._arrays import Array
from msparse._core.backends import to_host
from msparse._core.handles import Sparse
from msparse._core.pattern import CSRPattern
from msparse._extras import scipy
from msparse._primitives import formats


def to_scipy(sparse: Sparse) -> Any:
    """Everything is copied, since SciPy sorts its arrays in place. It has no float16."""
    sparse = formats.elementwise(sparse)
    pattern, values = sparse._pattern, to_host(sparse._values._array)
    data = values.astype(_dtypes.arithmetic_dtype(values.dtype))
    if isinstance(pattern, CSRPattern) and len(pattern.shape) == 2:
        indices, indptr = _copy(pattern.structure.indices), _copy(pattern.structure.indptr)
        return scipy.sparse.csr_array((data, indices, indptr), shape=pattern.shape)
    coordinates = tuple(map(_copy, pattern.coordinates()))
    return scipy.sparse.coo_array((data, coordinates), shape=pattern.shape)


def _copy(array: Array) -> Array:
    return to_host(array).copy()
