"""`mm` with heads, or with a row's products reduced by something other than their sum."""

from typing import Any

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.csr_index import CSRIndex
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import Dense, Sparse, Tensor, wrap
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern
from msparse._sparse.products import heads
from msparse._sparse.products.batching import (
    Batches,
    as_matrices,
    product_batches,
    require_matrices,
)
from msparse._sparse.products.gradients import dense_gradient, stacked, values_gradient
from msparse._sparse.products.scaling import Update
from msparse._sparse.products.times_dense import sparse_times_dense

_REDUCTIONS = ("sum", "mean", "max", "min")


def reduced_product(sparse: Sparse, dense: Dense, reduce: str, update: Update | None) -> Tensor:
    """Reduce `sparse[i, j] * dense[j]` over the positions that row i stores. No entry gives 0."""
    if not isinstance(reduce, str):
        raise TypeError(f"reduce must be a string, not {type(reduce).__name__}")
    if reduce not in _REDUCTIONS:
        raise ValueError(f"reduce must be 'sum', 'mean', 'max' or 'min', not {reduce!r}")
    if heads.has_heads(sparse._pattern):
        _check_heads(sparse._pattern.shape, dense._array.shape)
        sparse = heads.as_batch(sparse)
    if reduce == "sum":
        return sparse_times_dense(sparse, dense, update)
    if update is not None:
        raise TypeError(f"out, alpha and beta need reduce='sum', not {reduce!r}")
    matrix, values, array = sparse._pattern.plain_matrix, sparse._values._array, dense._array
    # The usual call has nothing to convert or record, which on small matrices is much of the cost.
    is_plain = values.dtype == array.dtype and array.dtype.char in "fd" and array.ndim == 2
    is_plain = is_plain and not is_recording(sparse._values, dense)
    if is_plain and matrix and len(array) == matrix.columns and array.size:
        return wrap(_reduce(matrix, values, array, reduce, None))
    require_matrices(sparse)
    batches = product_batches(sparse._pattern.shape, array.shape)
    dtype = _result_dtype(dtypes.promote(values.dtype, array.dtype), reduce)
    return _general_product(as_matrices(sparse), dense, batches, reduce, dtype)


def _check_heads(shape: Shape, dense_shape: Shape) -> None:
    _, columns, count = shape
    if dense_shape[:-1] not in ((count, columns), (columns,)):
        raise ValueError(
            f"shape {shape} ends in a dense axis of {count} heads, so mm takes shape "
            f"({count}, {columns}, K) or ({columns}, K), not {dense_shape}"
        )


def _result_dtype(promoted: DType, reduce: str) -> DType:
    if reduce == "mean":
        return dtypes.promote_scalar(promoted, dtypes.default_dtype("f"))
    if promoted.kind == "c":
        raise TypeError(f"{reduce} needs numbers that have an order, not {promoted}")
    return promoted


def _reduce(
    matrix: CSRIndex, values: Array, dense: Array, reduce: str, winners: Array | None
) -> Array:
    kernels = kernels_of(dense)
    out = kernels.empty((matrix.rows, dense.shape[1]), dense.dtype)
    if reduce == "mean":
        kernels.mean_mm(matrix, values, dense, out)
    else:
        kernels.extreme_mm(matrix, values, dense, reduce == "max", out, winners)
    return out


def _general_product(
    sparse: Any, dense: Dense, batches: Batches, reduce: str, dtype: DType
) -> Tensor:
    pattern, values, kernels = sparse._pattern, sparse._values, sparse._pattern.kernels
    shape = (*batches.result, pattern.shape[-2], dense._array.shape[-1])
    sum_edges = (
        (values, values_gradient, pattern, batches, dense),
        (dense, dense_gradient, pattern, batches, values, dense._array.shape),
    )
    if 0 in shape or not pattern.nnz:
        return record(wrap(kernels.zeros(shape, dtype)), *sum_edges)

    working = dtypes.arithmetic_dtype(dtype)
    kernels.require_room(shape, working)
    matrix = rearrange.block_matrix(pattern, batches.right_batch(len(pattern.shape)))
    right = stacked(dense._array, batches, batches.right, matrix.columns, working)
    winners = None
    if reduce != "mean" and is_recording(values, dense):
        winners = kernels.empty((matrix.rows, right.shape[1]), matrix.indptr.dtype)
    out = _reduce(matrix, in_dtype(values._array, working), right, reduce, winners)
    if batches.folded:
        out = kernels.contiguous(batches.unfold(out, batches.result, shape[-2:]))
    result = wrap(in_dtype(out.reshape(shape), dtype))
    if reduce == "mean":
        return record(wrap(result._array), (record(result, *sum_edges), _mean_gradient, pattern))
    return record(
        result,
        (values, _winning_values_gradient, matrix, batches, winners, dense),
        (dense, _winning_rows_gradient, matrix, batches, winners, values, dense._array.shape),
    )


@gradient_rule
def _mean_gradient(gradient: Array, pattern: CSRPattern) -> Array:
    """The gradient of each row's sum, from that of its mean."""
    indptr, dtype = pattern.csr.indptr, dtypes.arithmetic_dtype(gradient.real.dtype)
    counts = in_dtype(pattern.kernels.xp.maximum(indptr[1:] - indptr[:-1], 1), dtype)
    return gradient / counts.reshape(*pattern.shape[:-1], 1)


@gradient_rule
def _winning_values_gradient(
    gradient: Array, matrix: CSRIndex, batches: Batches, winners: Array, dense: Array
) -> Array:
    dtype = dtypes.arithmetic_dtype(gradient.dtype)
    left = stacked(gradient, batches, batches.result, matrix.rows, dtype)
    right = stacked(dense, batches, batches.right, matrix.columns, dtype)
    return kernels_of(gradient).winners_sddmm(matrix, winners, left, right)


@gradient_rule
def _winning_rows_gradient(
    gradient: Array,
    matrix: CSRIndex,
    batches: Batches,
    winners: Array,
    values: Array,
    shape: Shape,
) -> Array:
    dtype = dtypes.arithmetic_dtype(gradient.dtype)
    right = stacked(gradient, batches, batches.result, matrix.rows, dtype)
    transposed, order = matrix.plan(rearrange.transposed_csr)
    out = kernels_of(right).winners_mm(transposed, in_dtype(values, dtype), order, winners, right)
    return batches.unfold(out, batches.right, shape[-2:]).reshape(shape)
