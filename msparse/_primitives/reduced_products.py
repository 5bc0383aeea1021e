"""`mm` with heads, or with a row's products reduced by something other than their sum."""

from typing import Any

from msparse import _dtypes
from msparse._arrays import Array, Shape, Structure
from msparse._core import rearrange
from msparse._core.backends import kernels_of
from msparse._core.graph import gradient_rule, is_recording, record
from msparse._core.handles import Dense, Sparse, wrap
from msparse._primitives import heads, pointwise
from msparse._primitives.dense_products import sparse_times_dense
from msparse._primitives.formats import in_dtype
from msparse._primitives.matrices import Batches, as_matrices, product_batches, require_matrices
from msparse._primitives.product_gradients import stacked
from msparse._primitives.scaling import Update

_REDUCTIONS = ("sum", "mean", "max", "min")


def reduced_product(sparse: Sparse, dense: Dense, reduce: str, update: Update | None) -> Any:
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
    require_matrices(sparse)
    batches = product_batches(sparse._pattern.shape, dense._array.shape)
    if reduce == "mean":
        return _mean(as_matrices(sparse), dense)
    return _extreme(as_matrices(sparse), dense, batches, reduce == "max")


def _check_heads(shape: Shape, dense_shape: Shape) -> None:
    _, columns, count = shape
    if dense_shape[:-1] not in ((count, columns), (columns,)):
        raise ValueError(
            f"shape {shape} ends in a dense axis of {count} heads, so mm takes shape "
            f"({count}, {columns}, K) or ({columns}, K), not {dense_shape}"
        )


def _mean(sparse: Any, dense: Dense) -> Any:
    dtype = _dtypes.promote(sparse._values._array.dtype, dense._array.dtype)
    dtype = _dtypes.promote_scalar(dtype, _dtypes.default_dtype("f"))
    working = _dtypes.arithmetic_dtype(dtype)
    if sparse._values._array.dtype != working:
        sparse = pointwise.cast(sparse, working)
    pattern, sums = sparse._pattern, sparse_times_dense(sparse, dense)
    indptr = pattern.structure.indptr
    counts = pattern.kernels.xp.maximum(indptr[1:] - indptr[:-1], 1)
    counts = in_dtype(counts, sums._array.real.dtype).reshape(*pattern.shape[:-1], 1)
    sums._array /= counts
    return record(wrap(in_dtype(sums._array, dtype)), (sums, _divided, counts))


@gradient_rule
def _divided(gradient: Array, counts: Array) -> Array:
    return gradient / counts


def _extreme(sparse: Any, dense: Dense, batches: Batches, is_max: bool) -> Any:
    pattern, values, kernels = sparse._pattern, sparse._values, sparse._pattern.kernels
    dtype = _dtypes.promote(values._array.dtype, dense._array.dtype)
    if dtype.kind == "c":
        raise TypeError(f"max and min need numbers that have an order, not {dtype}")
    shape = (*batches.result, pattern.shape[-2], dense._array.shape[-1])
    if 0 in shape or not pattern.nnz:
        return sparse_times_dense(sparse, dense)

    working = _dtypes.arithmetic_dtype(dtype)
    kernels.require_room(shape, working)
    matrix = rearrange.facing(pattern, batches.faced(len(pattern.shape)))
    right = stacked(dense._array, batches, batches.right, matrix.columns, working)
    out = kernels.empty((matrix.rows, right.shape[1]), working)
    winners = kernels.empty(out.shape, matrix.indptr.dtype) if is_recording(values, dense) else None
    kernels.extreme_mm(matrix, in_dtype(values._array, working), right, is_max, out, winners)
    if batches.folded:
        out = kernels.contiguous(batches.unfold(out, batches.result, shape[-2:]))
    return record(
        wrap(in_dtype(out.reshape(shape), dtype)),
        (values, _of_winning_values, matrix, batches, winners, dense),
        (dense, _of_winning_rows, matrix, batches, winners, values, dense._array.shape),
    )


@gradient_rule
def _of_winning_values(
    gradient: Array, matrix: Structure, batches: Batches, winners: Array, dense: Array
) -> Array:
    dtype = _dtypes.arithmetic_dtype(gradient.dtype)
    left = stacked(gradient, batches, batches.result, matrix.rows, dtype)
    right = stacked(dense, batches, batches.right, matrix.columns, dtype)
    return kernels_of(gradient).winners_sddmm(matrix, winners, left, right)


@gradient_rule
def _of_winning_rows(
    gradient: Array,
    matrix: Structure,
    batches: Batches,
    winners: Array,
    values: Array,
    shape: Shape,
) -> Array:
    dtype = _dtypes.arithmetic_dtype(gradient.dtype)
    right = stacked(gradient, batches, batches.result, matrix.rows, dtype)
    transposed, order = matrix.plan(rearrange.transposed_structure)
    out = kernels_of(right).winners_mm(transposed, in_dtype(values, dtype), order, winners, right)
    return batches.unfold(out, batches.right, shape[-2:]).reshape(shape)
