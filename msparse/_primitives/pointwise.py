"""Functions of each stored value. They are not linear, so duplicates are added up first."""

from collections.abc import Callable
from typing import Any

from msparse._arrays import Array, DType
from msparse._core.handles import Sparse, wrap, wrap_sparse
from msparse._primitives.formats import coalesced


def _mapped(sparse: Sparse, function: Callable[[Array], Array]) -> Any:
    sparse = coalesced(sparse)
    return wrap_sparse(sparse._pattern, wrap(function(sparse._values._array)))


def absolute(sparse: Sparse) -> Any:
    return _mapped(sparse, sparse._pattern.kernels.absolute)


def cast(sparse: Sparse, dtype: DType) -> Any:
    return _mapped(sparse, lambda values: sparse._pattern.kernels.cast(values, dtype))


def conjugate(sparse: Sparse) -> Any:
    return _mapped(sparse, sparse._pattern.kernels.xp.conj)
