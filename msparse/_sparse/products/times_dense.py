"""Products of a sparse and a dense tensor.

A call takes the first route that can serve it: `plain_product`, `_permuted_mv`, `_general_product`.
"""

from typing import Any

from msparse._base import dtypes
from msparse._base.arrays import Array, Scale, Shape
from msparse._base.dtypes import float16
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import detached, note_write
from msparse._core.backends import contiguous_in, device_of, in_dtype, kernels_of
from msparse._core.handles import Dense, Sparse, Tensor, wrap
from msparse._core.operands import as_dense, is_python_data
from msparse._core.patterns import rearrange
from msparse._sparse import formats
from msparse._sparse.products.batching import (
    Batches,
    as_matrices,
    product_batches,
    require_matrices,
)
from msparse._sparse.products.gradients import (
    dense_gradient,
    outer_gradient,
    values_gradient,
    vector_gradient,
)
from msparse._sparse.products.launching import times_columns
from msparse._sparse.products.scaling import Update, scale_in_place

_SHORT_VECTOR = 1 << 18  # its allocation needs no check, and is too small to recycle


def dense_operand(data: Any, sparse: Sparse, out: Any = None) -> Tensor:
    """`data` as a Tensor. A list takes the dtype of the product, which `out` may widen."""
    if isinstance(data, Tensor) and device_of(data._array) is sparse._pattern.device:
        return data
    device, dtype = sparse._pattern.device, sparse._values._array.dtype
    if out is not None and is_python_data(data):
        dtype = dtypes.promote(dtype, as_dense(out, "out", device).dtype)
    return as_dense(data, "the dense operand", device, dtype)


def sparse_times_dense(sparse: Sparse, dense: Dense, update: Update | None = None) -> Tensor:
    """`sparse @ dense`, with NumPy's rules for vectors and batches."""
    if update is None:
        product = plain_product(sparse, dense)  # now also for what came as a list, and on a GPU
        if product is None and not is_recording(sparse._values, dense):
            product = _permuted_mv(sparse, dense._array)
        if product is not None:
            return product
    return _general_product(sparse, dense, update or Update())


def _general_product(sparse: Sparse, dense: Dense, update: Update) -> Tensor:
    require_matrices(sparse)
    pattern, values, array = sparse._pattern, sparse._values._array, dense._array
    batches, shape = _product_shape(pattern.shape, array.shape)
    dtype = dtypes.promote(values.dtype, array.dtype)
    out, dtype, scale = update.checked(shape, dtype, pattern.device)
    is_recorded = is_recording(sparse._values, dense, out)
    if is_recorded and out is not None:
        raise RuntimeError("out= cannot be used with tensors that require grad")

    result = wrap(pattern.kernels.empty(shape, dtype)) if out is None else out
    if 0 in shape or not values.size or (scale and scale[0] == 0):
        scale_in_place(result._array, scale[1] if scale else 0)
        if is_recorded:
            _record_zero_gradients(result, sparse, dense)
    else:
        sparse = as_matrices(sparse)
        as_matrix = (..., None) if array.ndim == 1 else ...
        _multiply(sparse, array[as_matrix], result._array[as_matrix], batches, scale)
        if is_recorded:
            result = _recorded(result, sparse, dense, batches, scale)
    if out is not None:
        note_write(out)
    return result


def _recorded(
    result: Tensor, sparse: Sparse, dense: Dense, batches: Batches, scale: Scale
) -> Tensor:
    pattern, values = sparse._pattern, sparse._values
    record(
        result,
        (values, values_gradient, pattern, batches, dense),
        (dense, dense_gradient, pattern, batches, values, dense._array.shape),
    )
    return record(wrap(result._array), (result, _scale_gradient, scale[0])) if scale else result


@gradient_rule
def _scale_gradient(gradient: Array, alpha: Any) -> Array:
    return gradient * alpha


def _record_zero_gradients(result: Tensor, sparse: Sparse, dense: Dense) -> Tensor:
    edges = ((each, _zero_gradient, each._array.shape) for each in (sparse._values, dense))
    return record(result, *edges)


@gradient_rule
def _zero_gradient(gradient: Array, shape: Shape) -> Array:
    return kernels_of(gradient).zeros(shape, gradient.dtype)


def dense_times_sparse(dense: Dense, sparse: Sparse) -> Tensor:
    """`dense @ sparse`, as the transposed product of the transposes."""
    pattern, array = sparse._pattern, dense._array
    if len(pattern.shape) == pattern.sparse_ndim == 2 and array.shape == pattern.shape[:1]:
        return _vector_times_matrix(dense, sparse)
    require_matrices(sparse)
    _require_axes(array.shape)
    rows = array.shape[-2:-1]
    batches = product_batches(array.shape if rows else (1, *array.shape), pattern.shape)
    shape = (*batches.result, *rows, pattern.shape[-1])
    dtype = dtypes.promote(array.dtype, sparse._values._array.dtype)
    if 0 in shape:
        return _record_zero_gradients(wrap(pattern.kernels.zeros(shape, dtype)), sparse, dense)
    pattern.kernels.require_room(shape, dtype)
    if not rows:
        return sparse_times_dense(formats.transposed(sparse), dense)
    return _swapped(sparse_times_dense(formats.transposed(sparse), _swapped(dense)))


def _vector_times_matrix(vector: Dense, sparse: Sparse) -> Tensor:
    kernels, shape = sparse._pattern.kernels, sparse._pattern.shape
    dtype = dtypes.promote(vector._array.dtype, sparse._values._array.dtype)
    if not sparse._pattern.nnz:
        return _record_zero_gradients(wrap(kernels.zeros(shape[1:], dtype)), sparse, vector)
    sparse, working = as_matrices(sparse), dtypes.arithmetic_dtype(dtype)
    matrix, values = sparse._pattern.csr, sparse._values
    factors = in_dtype(values._array, working), in_dtype(vector._array, working)
    return record(
        wrap(in_dtype(kernels.transposed_mv(matrix, *factors), dtype)),
        (values, outer_gradient, matrix, vector),
        (vector, vector_gradient, matrix, values),
    )


def _swapped(dense: Dense) -> Tensor:
    swapped = detached(dense)
    swapped._array = _swap_matrix_axes(dense._array)
    return record(swapped, (dense, _swap_matrix_axes))


@gradient_rule
def _swap_matrix_axes(array: Array) -> Array:
    return array.swapaxes(-1, -2)


def _permuted_mv(sparse: Sparse, vector: Array) -> Tensor | None:
    """The product with a vector, read through a permutation, or None if it takes more than that."""
    pattern, values = sparse._pattern, sparse._values._array
    if not (len(pattern.shape) == pattern.sparse_ndim == 2 and pattern.nnz):
        return None
    rows, columns = pattern.shape
    if vector.shape != (columns,) or not vector.dtype == values.dtype != dtypes.float16:
        return None
    out = pattern.kernels.empty((rows,), values.dtype)
    if (view := rearrange.permuted_matrix(pattern)) is None:
        return None
    pattern.kernels.mv(view[0], values, view[1], vector, out, None)
    return wrap(out)


def _require_axes(dense_shape: Shape) -> None:
    if not dense_shape:
        raise ValueError("the dense operand of a product needs at least one axis")


def _product_shape(sparse_shape: Shape, dense_shape: Shape) -> tuple[Batches, Shape]:
    _require_axes(dense_shape)
    if len(dense_shape) > 1:
        batches = product_batches(sparse_shape, dense_shape)
        return batches, (*batches.result, sparse_shape[-2], dense_shape[-1])
    if dense_shape[0] != sparse_shape[-1]:
        raise ValueError(
            f"cannot multiply shapes {sparse_shape} and {dense_shape}: "
            f"the vector must have {sparse_shape[-1]} elements"
        )
    return product_batches(sparse_shape, (*dense_shape, 1)), sparse_shape[:-1]


def _multiply(sparse: Any, dense: Array, out: Array, batches: Batches, scale: Scale) -> None:
    """Multiply a whole batch as one block matrix, into an `out` of any layout."""
    pattern, kernels = sparse._pattern, sparse._pattern.kernels
    matrix = rearrange.block_matrix(pattern, batches.right_batch(len(pattern.shape)))
    dense, out = batches.fold(dense, batches.right), batches.fold(out, batches.result)

    dtype = dtypes.arithmetic_dtype(out.dtype)
    values = in_dtype(sparse._values._array, dtype)
    dense = contiguous_in(dense, dtype).reshape(matrix.columns, -1)
    optimized_mv = sparse._optimized_mv if values is sparse._values._array else None
    overlaps = kernels.may_overlap(out, dense) or kernels.may_overlap(out, values)
    draft = out
    if out.dtype != dtype or overlaps or not kernels.is_contiguous(out):
        is_read = scale and scale[1] != 0
        draft = kernels.cast(out, dtype) if is_read else kernels.empty(out.shape, dtype)
    times_columns(matrix, values, dense, draft.reshape(matrix.rows, -1), scale, optimized_mv)
    if draft is not out:
        out[...] = in_dtype(draft, out.dtype)


def plain_product(sparse: Sparse, operand: Any, ndim: int | None = None) -> Tensor | None:
    """`sparse @ operand`, or None if that takes more than one launch.

    On a small matrix these checks are most of what a call costs, so they are kept few.
    An `ndim` of 1 admits only vectors, and 2 only matrices. A single column is both.
    """
    pattern, stored = sparse._pattern, sparse._values
    matrix, values = pattern.plain_matrix, stored._array
    if isinstance(operand, Dense):
        if (stored._history or operand._history) and is_recording(stored, operand):
            return None
        operand = operand._array
    elif stored._history:
        return None
    dtype = values.dtype
    if not (matrix and type(operand) is type(values) and operand.dtype == dtype != float16):
        return None
    shape, kernels, rows = operand.shape, pattern.kernels, matrix.rows
    if shape == (matrix.columns,) and ndim != 2:
        out = (kernels.xp.empty if rows < _SHORT_VECTOR else kernels.empty)((rows,), dtype)
        if sparse._optimized_mv is None:
            kernels.mv(matrix, values, None, operand, out, None)
        else:
            sparse._optimized_mv(operand, out, None)
        return wrap(out)
    if len(shape) != 2 or shape[0] != matrix.columns or not shape[1] or ndim == 1 < shape[1]:
        return None
    return wrap(times_columns(matrix, values, operand, optimized_mv=sparse._optimized_mv))
