"""Functions of each stored value. Most are not linear, so duplicates are added up first."""

from typing import Any

from msparse._base import dtypes
from msparse._base.arrays import Array, DType
from msparse._core.autograd.graph import gradient_rule, record, unchanged
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import AnySparse, Sparse, wrap, wrap_sparse
from msparse._core.operands import as_number, number_dtype
from msparse._dense.pointwise import evaluation
from msparse._dense.pointwise.operation import Operation
from msparse._sparse.formats import coalesced
from msparse._sparse.products.scaling import in_scalar_dtype
from msparse._tensors.arguments import require_format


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
    dtype = dtypes.promote_scalar(values.dtype, number_dtype(factor))
    working = dtypes.arithmetic_dtype(dtype)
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


def mapped(operation: Operation, sparse: AnySparse, *numbers: Any) -> AnySparse:
    """Duplicates are added up first, and absent entries stay absent."""
    require_format(sparse, Sparse, operation.name)
    merged = coalesced(sparse)
    # Rows that lift lower dtypes to real floats would lift complex ones too, dropping a part.
    if merged.dtype.kind == "c" and "c" not in operation.kinds:
        raise TypeError(f"{operation.name} is not defined for {merged.dtype} tensors")
    return wrap_sparse(merged._pattern, evaluation.apply(operation, merged._values, *numbers))
