"""Products of a sparse and a dense tensor: their checks, their options and their gradients."""

from typing import Literal, TypeAlias

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Scale, Shape
from msparse._base.devices import CPU
from msparse._base.dtypes import float16
from msparse._base.plans import planned
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.autograd.views import detached, note_write
from msparse._core.backends import apart, device_of, in_dtype, kernels_of, working_on
from msparse._core.handles import Dense, Sparse, Tensor, wrap, wrap_like
from msparse._core.operands import as_dense, as_number, is_python_data
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import Pattern
from msparse._core.scoping import scoped
from msparse._dense.pointwise import where
from msparse._sparse import formats
from msparse._sparse.products import batching, core
from msparse._sparse.products.batching import NO_BATCHES, Batches, product_batches
from msparse._sparse.products.core import EXTREMES, SUM, Layout, Reduction
from msparse._sparse.products.options import Messages, Update, reduced_dtype

Spelling: TypeAlias = Literal["@", "mv", "mm"]

_PLAIN_SUM = Messages()
_SHORT_VECTOR = 1 << 18  # a shorter one needs no check for room, and is too small to recycle


def sparse_times_dense(
    sparse: Sparse,
    operand: object,
    spelling: Spelling = "@",
    messages: Messages | None = None,
    update: Update | None = None,
) -> Tensor:
    """`sparse @ operand`, with NumPy's rules for vectors and batches.

    One canonical matrix times an array of its dtype, with no option, goes straight to its launcher.
    On small matrices the general route would take most of the time.
    """
    if loan := sparse._loan:
        sparse = loan.lender
    pattern, stored = sparse._pattern, sparse._values
    values, history = stored._array, stored._history
    array: Array = operand
    if isinstance(operand, Dense):
        array, history = operand._array, history or operand._history
    if (
        not (messages or update)
        and type(array) is type(values)
        and array.dtype == (dtype := values.dtype) != float16
    ):
        is_recorded = history and is_recording(stored, operand)
        matrix = pattern.plain_matrix if pattern.device is CPU and not is_recorded else None
        if matrix and array.shape == (matrix.columns,) and spelling != "mm":
            # This is written out, because one more Python call adds 4% to a small mv.
            kernels, rows = pattern.kernels, matrix.rows
            out = (np.empty if rows < _SHORT_VECTOR else kernels.empty)((rows,), dtype)
            if sparse._optimized_mv is None:
                kernels.mv(matrix, values, None, array, out, None)
            else:
                sparse._optimized_mv(array, out, None)
            return wrap(out)
        with working_on(pattern.device):  # finding `plain_matrix` may launch kernels too
            matrix = pattern.plain_matrix if device_of(array) is pattern.device else None
            if matrix and matrix.nnz and _fits(array.shape, matrix.columns, spelling):
                result = wrap(pattern.kernels.empty((matrix.rows, *array.shape[1:]), dtype))
                core.launch(matrix, values, None, array, result._array, None, sparse._optimized_mv)
                if is_recorded:
                    dense = dense_operand(operand, sparse)
                    _record_product(result, stored, dense, Layout(matrix), SUM)
                return result
    return _general_product(sparse, operand, spelling, messages, update)


def _fits(shape: Shape, columns: int, spelling: Spelling) -> bool:
    """Whether `shape` is that of one vector or matrix that the spelling can multiply."""
    if len(shape) == 2 and shape[0] == columns:
        return shape[1] == 1 if spelling == "mv" else shape[1] > 0
    return shape == (columns,) and spelling != "mm"


def dense_operand(data: object, sparse: Sparse, out: object = None) -> Tensor:
    """`data` as a Tensor. A list takes the dtype of the product, which `out` may widen."""
    device, dtype = sparse._pattern.device, sparse._values._array.dtype
    if out is not None and is_python_data(data):
        dtype = dtypes.promote(dtype, as_dense(out, "out", device).dtype)
    return as_dense(data, "the dense operand", device, dtype)


@scoped
def _general_product(
    sparse: Sparse,
    operand: object,
    spelling: Spelling,
    messages: Messages | None,
    update: Update | None,
) -> Tensor:
    """Check the options and the operand, multiply, and fill in the empty rows."""
    if messages:
        messages.check()
        if update and not messages.is_plain_sum:
            raise TypeError(
                f"out, alpha and beta need reduce='sum' and no other option, not {messages}"
            )
    dense = dense_operand(operand, sparse, update and update.out)
    dense_shape = dense._array.shape
    if spelling == "mv" and len(dense_shape) > 1 and dense_shape[-1] != 1:
        raise ValueError(f"mv takes a vector of shape (N,) or (N, 1), not {dense_shape}")
    if spelling == "mm" and len(dense_shape) < 2:
        raise ValueError(f"mm takes a matrix, not shape {dense_shape}: use mv for a vector")
    if not (spelling == "mm" and _heads(sparse._pattern) is not None):
        batching.require_matrices(sparse)

    if not messages:
        return _multiply(sparse, dense, _PLAIN_SUM, update)
    if messages.combine == "add" and not messages.finds_paths:
        result = _sum_of_sums(sparse, dense, messages)
    else:
        result = _multiply(sparse, dense, messages, update)
    if messages.empty is None:
        return result
    empty = as_number(messages.empty, "empty")
    if empty == messages.usual_empty(result.dtype):
        return result
    return _with_empty_rows(result, sparse, empty, is_vector=len(dense_shape) == 1)


def _multiply(sparse: Sparse, dense: Dense, messages: Messages, update: Update | None) -> Tensor:
    """Allocate or check the result, compute it, and record its gradient."""
    kernels, heads = sparse._pattern.kernels, _heads(sparse._pattern)
    batches, shape = _result_shape(sparse._pattern.shape, dense._array.shape, heads)
    out, dtype, scale = None, _result_dtype(sparse, dense, messages), None
    if update:
        out, dtype, scale = update.checked(shape, dtype, sparse._pattern.device)
    is_recorded = is_recording(sparse._values, dense, out)
    if is_recorded and out is not None:
        raise RuntimeError("out= cannot be used with tensors that require grad")
    result = wrap(kernels.empty(shape, dtype)) if out is None else out

    if 0 in shape or not sparse._values._array.size or (scale and scale[0] == 0):
        _fill_without_terms(result._array, messages, scale)
        note_write(result)
        return with_zero_gradients(result, sparse._values, dense)
    sparse = _with_sparse_columns(sparse, messages.adds_duplicates)
    layout = core.layout_of(sparse._pattern, batches, heads, messages.adds_duplicates)
    values, array = sparse._values._array, dense._array
    if out is not None:
        values, array = apart(values, out._array), apart(array, out._array)
    winners = None
    if is_recorded and messages.reduce in EXTREMES:
        winners = core.empty_winners(layout, result._array)
    reduction = Reduction(messages.reduce, winners, messages.finds_paths)
    core.product(layout, values, array, result._array, reduction, scale, sparse._optimized_mv)
    note_write(result)

    if is_recorded:
        _record_product(result, sparse._values, dense, layout, reduction)
        if scale:
            return record(wrap(result._array), (result, _scale_gradient, scale[0]))
    return result


def _heads(pattern: Pattern) -> int | None:
    """The H of a matrix of shape (M, N, H), whose values have shape (nnz, H)."""
    return pattern.shape[2] if pattern.sparse_ndim == 2 and len(pattern.shape) == 3 else None


def _result_dtype(sparse: Sparse, dense: Dense, messages: Messages) -> DType:
    promoted = dtypes.promote(sparse._values._array.dtype, dense._array.dtype)
    return reduced_dtype(messages.reduce, promoted, promoted.kind, dtypes.default_dtype("f"))


def _result_shape(sparse: Shape, dense: Shape, heads: int | None) -> tuple[Batches, Shape]:
    if heads is not None:
        rows, columns, _ = sparse
        if dense[:-1] not in ((heads, columns), (columns,)):
            raise ValueError(
                f"shape {sparse} ends in a dense axis of {heads} heads, so mm takes shape "
                f"({heads}, {columns}, K) or ({columns}, K), not {dense}"
            )
        return NO_BATCHES, (heads, rows, dense[-1])
    if len(dense) > 1:
        batches = product_batches(sparse, dense)
        return batches, (*batches.result, sparse[-2], dense[-1])
    batching.require_axes(dense)
    if dense[0] != sparse[-1]:
        raise ValueError(
            f"cannot multiply shapes {sparse} and {dense}: "
            f"the vector must have {sparse[-1]} elements"
        )
    return product_batches(sparse, (*dense, 1)), sparse[:-1]


def _with_sparse_columns(sparse: Sparse, adds_duplicates: bool) -> Sparse:
    """A tensor that stores whole rows becomes COO. Its repeated rows are quickest to add first."""
    if sparse._pattern.sparse_ndim > 1:
        return sparse
    return formats.without_dense_axes(formats.coalesced(sparse) if adds_duplicates else sparse)


def _fill_without_terms(out: Array, messages: Messages, scale: Scale) -> None:
    """The result if the matrix stores nothing, or alpha is 0. A beta of 0 does not read `out`."""
    beta = scale[1] if scale else 0
    if beta == 0:
        out[...] = messages.usual_empty(out.dtype)
    elif beta != 1:
        out *= beta


def _sum_of_sums(sparse: Sparse, dense: Dense, messages: Messages) -> Tensor:
    """The sum or mean of `value + dense[column]`, as one product for each of the two terms."""
    kernels, shape = sparse._pattern.kernels, dense._array.shape
    dtype = _result_dtype(sparse, dense, messages)
    sparse = formats.coalesced(sparse) if messages.adds_duplicates else sparse
    marks = wrap_like(sparse, wrap(kernels.xp.ones(sparse._values._array.shape, dtype)))
    each = Messages(messages.reduce, duplicates="keep")
    of_dense = _multiply(marks, dense, each, None)
    column = wrap(kernels.xp.ones((shape[-2], 1) if len(shape) > 1 else shape, dtype))
    return of_dense + _multiply(sparse, column, each, None)


def _with_empty_rows(result: Tensor, sparse: Sparse, empty: complex, is_vector: bool) -> Tensor:
    """`result`, with `empty` in each row that stores nothing."""
    dtype = result.dtype
    filler = np.array(empty if dtype.kind == "c" else empty.real).astype(dtype).item()
    if filler != empty and (dtype.kind in "biu" or (dtype.kind == "f" and empty.imag)):
        raise ValueError(
            f"a product of dtype {dtype} cannot hold empty={empty}: convert an operand"
        )
    is_empty = _empty_rows(formats.with_matrix_axes(sparse, "a product")._pattern)
    if is_empty is None:
        return result
    return where(wrap(is_empty if is_vector else is_empty[..., None]), filler, result)


@planned
def _empty_rows(pattern: Pattern) -> Array | None:
    """A mask of the rows that store nothing, or None if there are none."""
    indptr = rearrange.compressed(pattern).csr.indptr
    is_empty = (indptr[1:] == indptr[:-1]).reshape(pattern.sparse_shape[:-1])
    return is_empty if is_empty.any() else None


def _record_product(
    result: Tensor, values: Dense, dense: Dense, layout: Layout, reduction: Reduction
) -> None:
    array = dense._array
    # If the heads share `dense`, each gives it a gradient, and the backward pass adds those up.
    shape = (layout.heads, *array.shape[-2:]) if layout.heads else array.shape
    if not reduction.adds:
        record(
            result,
            (values, _values_gradient, layout, dense, reduction),
            (dense, _dense_gradient, layout, values, shape, reduction),
        )
        return
    # A term is `value + dense[column]`, so its derivatives are 1, even for a sum of duplicates.
    xp, merged = kernels_of(array).xp, layout._replace(order=None, merging=None)
    ones = xp.ones((layout.matrix.nnz, *values._array.shape[1:]), values._array.dtype)
    record(
        result,
        (values, _values_gradient, layout, xp.ones_like(array), reduction),
        (dense, _dense_gradient, merged, ones, shape, reduction),
    )


@gradient_rule
def _values_gradient(gradient: Array, layout: Layout, dense: Array, reduction: Reduction) -> Array:
    return core.sampled_product(layout, gradient, dense, gradient.dtype, reduction)


@gradient_rule
def _dense_gradient(
    gradient: Array, layout: Layout, values: Array, shape: Shape, reduction: Reduction
) -> Array:
    return core.transposed_product(layout, values, gradient, shape, gradient.dtype, reduction)


@gradient_rule
def _scale_gradient(gradient: Array, alpha: np.generic) -> Array:
    return gradient * alpha


def with_zero_gradients(result: Tensor, *operands: Dense) -> Tensor:
    """Record a product that has no terms, and so does not depend on its operands."""
    return record(result, *((each, _zero_gradient, each._array.shape) for each in operands))


@gradient_rule
def _zero_gradient(gradient: Array, shape: Shape) -> Array:
    return kernels_of(gradient).zeros(shape, gradient.dtype)


def dense_times_sparse(operand: object, sparse: Sparse) -> Tensor:
    """`operand @ sparse`, as the transpose of `sparse.T @ operand.T`."""
    dense = dense_operand(operand, sparse)
    pattern, array = sparse._pattern, dense._array
    dtype = dtypes.promote(array.dtype, sparse._values._array.dtype)
    is_matrix = len(pattern.shape) == pattern.sparse_ndim == 2
    if is_matrix and array.shape == pattern.shape[:1] and pattern.nnz:
        return _vector_times_matrix(dense, sparse, dtype)
    batching.require_matrices(sparse)
    batching.require_axes(array.shape)
    rows = array.shape[-2:-1]
    batches = product_batches(array.shape if rows else (1, *array.shape), pattern.shape)
    shape = (*batches.result, *rows, pattern.shape[-1])
    if 0 in shape:
        return with_zero_gradients(wrap(pattern.kernels.zeros(shape, dtype)), sparse._values, dense)
    pattern.kernels.require_room(shape, dtype)
    if not rows:
        return sparse_times_dense(formats.transposed(sparse), dense)
    return _swapped(sparse_times_dense(formats.transposed(sparse), _swapped(dense)))


def _vector_times_matrix(vector: Dense, sparse: Sparse, dtype: DType) -> Tensor:
    """This has a launcher of its own, which on the CPU needs no transposed pattern."""
    layout, values = core.layout_of(sparse._pattern), sparse._values
    working = dtypes.arithmetic_dtype(dtype)
    [weights], x = layout.weights(values._array, working), in_dtype(vector._array, working)
    product = sparse._pattern.kernels.transposed_mv(layout.matrix, weights, x)
    return record(
        wrap(in_dtype(product, dtype)),
        (values, _outer_gradient, layout, vector),
        (vector, _vector_gradient, layout, values),
    )


@gradient_rule
def _outer_gradient(gradient: Array, layout: Layout, vector: Array) -> Array:
    return core.sampled_product(layout, vector, gradient, gradient.dtype, SUM)


@gradient_rule
def _vector_gradient(gradient: Array, layout: Layout, values: Array) -> Array:
    out = kernels_of(gradient).empty((layout.matrix.rows,), dtypes.arithmetic_dtype(gradient.dtype))
    return core.product(layout, values, gradient, out)


def _swapped(dense: Dense) -> Tensor:
    swapped = detached(dense)
    swapped._array = _swap_matrix_axes(dense._array)
    return record(swapped, (dense, _swap_matrix_axes))


@gradient_rule
def _swap_matrix_axes(array: Array) -> Array:
    return array.swapaxes(-1, -2)
