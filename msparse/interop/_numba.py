"""A CSRTensor as an argument of a user's own `@njit` function."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import TypingError, from_dtype, types
from numba.extending import (
    make_attribute_wrapper,
    overload,
    overload_attribute,
    overload_method,
    register_jitable,
    typeof_impl,
)

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import CPU
from msparse._base.plans import planned
from msparse._core.handles import wrap
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern
from msparse._tensors.sparse.classes import CSRTensor
from msparse.kernels_cpu import in_user_code, read_only
from msparse.kernels_cpu.compiler.boxing import pass_as_parts
from msparse.kernels_cpu.matrices import CSR


class Layout(NamedTuple):
    """A pattern as its user sees it, and then as products do: sorted, with no duplicates."""

    indptr: Array
    indices: Array
    shape: Shape
    sorted_indptr: Array
    sorted_indices: Array
    order: Array  # with `offsets`, the values to add up for each entry. Empty if there is no need
    offsets: Array


@planned
def _layout(pattern: CSRPattern) -> tuple[Layout, types.Type]:
    """The layout, and its Numba type."""
    merged: Any
    merged, order, merging = rearrange.coalescing(pattern)
    if order is None:
        order = offsets = pattern.csr.indptr[:0]
    else:
        offsets = merging.indptr if merging else np.arange(len(order) + 1, dtype=order.dtype)
    public = read_only(pattern.public_indptr), read_only(pattern.public_indices)
    plain = merged.csr.indptr, merged.csr.indices, order, offsets
    layout = Layout(*public, pattern.shape, *map(read_only, plain))
    return layout, numba.typeof(layout)


class CSRType(types.Type):  # type: ignore[misc]
    def __init__(self, layout: types.BaseTuple, values: types.Array) -> None:
        self.layout, self.values = layout, values
        super().__init__(f"CSRTensor({values}, {', '.join(map(str, layout))})")


@typeof_impl.register(CSRTensor)
def _typeof(tensor: CSRTensor, context: object) -> CSRType:
    # Numba quotes a ValueError from here in its own TypingError.
    if tensor.ndim != 2:
        raise ValueError(f"@njit takes a CSRTensor with two axes, not shape {tensor.shape}")
    if tensor.device is not CPU:
        raise ValueError(f"@njit takes a CSRTensor on the CPU, not on {tensor.device}")
    if tensor.dtype == dtypes.float16:
        raise ValueError("Numba has no float16: convert the CSRTensor with astype(float32)")
    return CSRType(_layout(tensor._pattern)[1], typeof_impl(tensor._values._array, context))


def _parts(tensor: CSRTensor) -> tuple[Layout, Array]:
    return _layout(tensor._pattern)[0], tensor._values._array


def _from_parts(parts: tuple[Layout, Array]) -> CSRTensor:
    layout, values = parts
    return CSRTensor(layout.indptr, layout.indices, wrap(values), layout.shape)


pass_as_parts(
    CSRType,
    ("layout", "values"),
    _parts,
    _from_parts,
    "pass the CSRTensor as an argument: Numba would freeze a global's values",
)
make_attribute_wrapper(CSRType, "layout", "_layout")
make_attribute_wrapper(CSRType, "values", "values")
overload_attribute(CSRType, "indptr")(lambda self: lambda self: self._layout.indptr)
overload_attribute(CSRType, "indices")(lambda self: lambda self: self._layout.indices)
overload_attribute(CSRType, "shape")(lambda self: lambda self: self._layout.shape)
overload_attribute(CSRType, "dtype")(lambda self: lambda self: self.values.dtype)
overload_method(CSRType, "nnz")(lambda self: lambda self: len(self.values))


def _in_dtype(array: Array, dtype: DType) -> Array:
    """`array` if it is contiguous and has that dtype, or else such a copy."""
    raise TypeError("_in_dtype can only be called from compiled code")


@overload(_in_dtype, strict=False)
def _choose_in_dtype(array: types.Array, dtype: types.DTypeSpec) -> Callable[..., Array]:
    if array.dtype == dtype.dtype:
        return lambda array, dtype: np.ascontiguousarray(array)
    return lambda array, dtype: np.ascontiguousarray(array.astype(dtype))


@register_jitable
def _operands(matrix: CSRType, dense: Array, dtype: DType, widest: DType) -> tuple[CSR, Array]:
    """The matrix without duplicates, and the dense operand, both in `dtype`."""
    layout = matrix._layout
    if len(dense) != layout.shape[1]:
        raise ValueError("the dense operand needs as many rows as the CSRTensor has columns")
    values = _in_dtype(matrix.values, dtype)
    if len(layout.order):
        terms = _in_dtype(matrix.values, widest)  # so that each sum is rounded once
        merged = in_user_code.merge_duplicates(terms, layout.order, layout.offsets)
        values = _in_dtype(_in_dtype(merged, matrix.dtype), dtype)
    return CSR(layout.sorted_indptr, layout.sorted_indices, values), _in_dtype(dense, dtype)


def _dtypes(matrix: CSRType, dense: types.Type, name: str, axes: Shape) -> tuple[types.Type, ...]:
    """The dtype of a product, and the one in which the matrix's duplicates add up."""
    if not isinstance(dense, types.Array) or dense.ndim not in axes:
        expected = " or ".join(f"{count}-D" for count in axes)
        raise TypingError(f"in compiled code, {name} takes a {expected} NumPy array, not {dense}")
    own, other = np.dtype(matrix.values.dtype.name), np.dtype(dense.dtype.name)
    return from_dtype(dtypes.promote(own, other)), from_dtype(dtypes.widest_dtype(own))


@overload_method(CSRType, "mv", strict=False)
def _mv(self: CSRType, dense_vector: types.Type) -> Callable[..., Array]:
    dtype, widest = _dtypes(self, dense_vector, "mv", (1, 2))

    def times_column(self: CSRType, dense_vector: Array) -> Array:
        if dense_vector.shape[1] != 1:
            raise ValueError("mv takes a vector of shape (N,) or (N, 1)")
        return self.mv(dense_vector[:, 0]).reshape(self.shape[0], 1)

    if dense_vector.ndim == 2:
        return times_column
    return lambda self, dense_vector: in_user_code.mv(*_operands(self, dense_vector, dtype, widest))


@overload_method(CSRType, "mm", strict=False)
def _mm(self: CSRType, matrix: types.Type) -> Callable[..., Array]:
    dtype, widest = _dtypes(self, matrix, "mm", (2,))
    return lambda self, matrix: in_user_code.mm(*_operands(self, matrix, dtype, widest))


@overload(operator.matmul, strict=False)
def _matmul(left: types.Type, right: types.Type) -> Callable[..., Array] | None:
    if not isinstance(left, CSRType):
        return None
    _dtypes(left, right, "@", (1, 2))
    if right.ndim == 1:
        return lambda left, right: left.mv(right)
    return lambda left, right: left.mm(right)
