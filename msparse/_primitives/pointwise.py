"""Functions of each stored value. Most are not linear, so duplicates are added up first."""

from typing import Any

from msparse import _dtypes
from msparse._arrays import Array, DType
from msparse._core.backends import kernels_of
from msparse._core.graph import gradient_rule, record, unchanged
from msparse._core.handles import Sparse, wrap, wrap_sparse
from msparse._primitives.formats import coalesced, in_dtype
from msparse._primitives.scaling import as_number, in_scalar_dtype, number_dtype


def absolute(sparse: Sparse) -> Any:
    sparse = coalesced(sparse)
    values = sparse._values
    result = wrap(sparse._pattern.kernels.absolute(values._array))
    return wrap_sparse(sparse._pattern, record(result, (values, _times_direction, values)))


@gradient_rule
def _times_direction(gradient: Array, values: Array) -> Array:
    xp = kernels_of(values).xp
    magnitudes = xp.absolute(values)
    if values.dtype.kind != "c":
        return gradient * xp.sign(values)
    return (
        gradient * values.conj() / xp.where(magnitudes == 0, magnitudes.dtype.type(1), magnitudes)
    )


def cast(sparse: Sparse, dtype: DType) -> Any:
    sparse = coalesced(sparse)
    result = wrap(sparse._pattern.kernels.cast(sparse._values._array, dtype))
    return wrap_sparse(sparse._pattern, record(result, (sparse._values, unchanged)))


def scaled(sparse: Sparse, factor: Any) -> Any:
    """Each stored value times a number."""
    factor, sparse = as_number(factor, "the factor of a sparse tensor"), coalesced(sparse)
    values = sparse._values._array
    dtype = _dtypes.promote_scalar(values.dtype, number_dtype(factor))
    working = _dtypes.arithmetic_dtype(dtype)
    factor = in_scalar_dtype(factor, working)
    result = wrap(in_dtype(in_dtype(values, working) * factor, dtype))
    return wrap_sparse(sparse._pattern, record(result, (sparse._values, times, factor)))


@gradient_rule
def times(gradient: Array, factor: Any) -> Array:
    return gradient * factor


def conjugate(sparse: Sparse) -> Any:
    result = wrap(_conjugated(sparse._values._array))
    return wrap_sparse(sparse._pattern, record(result, (sparse._values, _conjugated)))


@gradient_rule
def _conjugated(array: Array) -> Array:
    return array.conj()
