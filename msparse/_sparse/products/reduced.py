"""`mm` with heads, or with a row's products reduced by something other than their sum."""

from typing import Any, NamedTuple, cast

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.csr_index import CSRIndex
from msparse._base.plans import planned
from msparse._core.autograd.graph import gradient_rule, is_recording, record
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.handles import Dense, Sparse, Tensor, wrap, wrap_like
from msparse._core.operands import as_number
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._dense.pointwise import where
from msparse._sparse import formats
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

_CHOICES = {
    "reduce": ("sum", "mean", "max", "min"),
    "combine": ("mul", "add"),
    "duplicates": ("add", "keep"),
}


class Messages(NamedTuple):
    """How each entry meets its dense row, and how a row's results become one."""

    reduce: str = "sum"
    combine: str = "mul"
    duplicates: str | None = None
    empty: Any = None

    @property
    def finds_paths(self) -> bool:
        """Whether it is min-plus or max-plus."""
        return self.combine == "add" and self.reduce in ("max", "min")

    @property
    def keeps_duplicates(self) -> bool:
        """Parallel edges are rival paths, not one edge of their total length."""
        return self.finds_paths if self.duplicates is None else self.duplicates == "keep"

    @property
    def is_plain_sum(self) -> bool:
        return (self.reduce, self.combine) == ("sum", "mul") and not self.empty

    def usual_empty(self, dtype: DType) -> Any:
        """What the kernels give a row that stores nothing."""
        is_max = self.reduce == "max"
        return dtypes.extreme_identity(dtype, is_max).item() if self.finds_paths else 0

    def check(self) -> None:
        for name, choices in _CHOICES.items():
            if (choice := getattr(self, name)) is None and name == "duplicates":
                continue
            if not isinstance(choice, str):
                raise TypeError(f"{name} must be a string, not {type(choice).__name__}")
            if choice not in choices:
                listed = ", ".join(map(repr, choices[:-1]))
                raise ValueError(f"{name} must be {listed} or {choices[-1]!r}, not {choice!r}")
        if self.empty is not None:
            as_number(self.empty, "empty")


def reduced_product(
    sparse: Sparse, dense: Dense, messages: Messages, update: Update | None
) -> Tensor:
    """Reduce `sparse[i, j] * dense[j]`, or their sum, over the positions that row i stores."""
    if update is not None and not messages.is_plain_sum:
        raise TypeError(
            f"out, alpha and beta need reduce='sum' and no other option, not {messages}"
        )
    if heads.has_heads(sparse._pattern):
        _check_heads(sparse._pattern.shape, dense._array.shape)
        sparse = heads.as_batch(sparse if messages.keeps_duplicates else formats.coalesced(sparse))
    if (messages.reduce, messages.combine) == ("sum", "mul"):
        result = sparse_times_dense(sparse, dense, update)
    else:
        result = _reduced(sparse, dense, messages)
    if messages.empty is None:
        return result
    empty = as_number(messages.empty, "empty")
    is_usual = empty == messages.usual_empty(result.dtype)
    return result if is_usual else _with_empty_rows(result, sparse, empty)


def _reduced(sparse: Sparse, dense: Dense, messages: Messages) -> Tensor:
    reduce, adds = messages.reduce, messages.combine == "add"
    matrix, values, array = sparse._pattern.plain_matrix, sparse._values._array, dense._array
    adds_up_sums = adds and not messages.finds_paths
    # The usual call has nothing to convert or record, which on small matrices is much of the cost.
    is_plain = values.dtype == array.dtype and array.dtype.char in "fd" and array.ndim == 2
    is_plain = is_plain and not (adds_up_sums or is_recording(sparse._values, dense))
    if is_plain and matrix and len(array) == matrix.columns and array.size:
        return wrap(_reduce(matrix, values, array, reduce, adds, None))
    require_matrices(sparse)
    batches = product_batches(sparse._pattern.shape, array.shape)
    dtype = _result_dtype(dtypes.promote(values.dtype, array.dtype), reduce)
    sparse = formats.as_csr(sparse) if messages.keeps_duplicates else as_matrices(sparse)
    if not adds_up_sums:
        return _general_product(sparse, dense, batches, reduce, adds, dtype)
    ones = sparse._pattern.kernels.xp.ones
    marks, column = (
        wrap_like(sparse, wrap(ones(sparse._pattern.nnz, dtype))),
        wrap(ones((array.shape[-2], 1), dtype)),
    )
    first, second = (
        reduced_product(*pair, Messages(reduce, duplicates="keep"), None)
        for pair in ((marks, dense), (sparse, column))
    )
    return first + second


def _with_empty_rows(result: Tensor, sparse: Sparse, empty: complex) -> Tensor:
    """The new `result`, with `empty` in each row that stores nothing."""
    dtype = result.dtype
    with np.errstate(all="ignore"):
        filler = np.array(empty if dtype.kind == "c" else empty.real).astype(dtype).item()
    if filler != empty and (dtype.kind in "biu" or (dtype.kind == "f" and empty.imag)):
        raise ValueError(
            f"a product of dtype {dtype} cannot hold empty={empty}: convert an operand"
        )
    is_empty = _empty_rows(formats.with_matrix_axes(sparse, "a product")._pattern)
    return result if is_empty is None else where(wrap(is_empty), filler, result)


@planned
def _empty_rows(pattern: Pattern) -> Array | None:
    """A column for each matrix that marks them, or None if there are none."""
    indptr = cast(CSRPattern, rearrange.compression(pattern).pattern).csr.indptr
    is_empty = (indptr[1:] == indptr[:-1]).reshape(*pattern.shape[:-1], 1)
    return is_empty if is_empty.any() else None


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
    if promoted.kind == "c" and reduce != "sum":
        raise TypeError(f"{reduce} needs numbers that have an order, not {promoted}")
    return promoted


def _reduce(
    matrix: CSRIndex, values: Array, dense: Array, reduce: str, adds: bool, winners: Array | None
) -> Array:
    kernels = kernels_of(dense)
    out = kernels.empty((matrix.rows, dense.shape[1]), dense.dtype)
    if reduce == "mean":
        kernels.mean_mm(matrix, values, dense, out)
    else:
        kernels.extreme_mm(matrix, values, dense, reduce == "max", adds, out, winners)
    return out


def _general_product(
    sparse: Any, dense: Dense, batches: Batches, reduce: str, adds: bool, dtype: DType
) -> Tensor:
    pattern, values, kernels = sparse._pattern, sparse._values, sparse._pattern.kernels
    shape = (*batches.result, pattern.shape[-2], dense._array.shape[-1])
    sum_edges = (
        (values, values_gradient, pattern, batches, dense),
        (dense, dense_gradient, pattern, batches, values, dense._array.shape),
    )
    if 0 in shape or not pattern.nnz:
        nothing = kernels.zeros(shape, dtype)
        if adds:
            nothing[...] = dtypes.extreme_identity(dtype, reduce == "max")
        return record(wrap(nothing), *sum_edges)

    working = dtypes.arithmetic_dtype(dtype)
    kernels.require_room(shape, working)
    matrix = rearrange.block_matrix(pattern, batches.right_batch(len(pattern.shape)))
    right = stacked(dense._array, batches, batches.right, matrix.columns, working)
    winners = None
    if reduce != "mean" and is_recording(values, dense):
        winners = kernels.empty((matrix.rows, right.shape[1]), matrix.indptr.dtype)
    out = _reduce(matrix, in_dtype(values._array, working), right, reduce, adds, winners)
    if batches.folded:
        out = kernels.contiguous(batches.unfold(out, batches.result, shape[-2:]))
    result = wrap(in_dtype(out.reshape(shape), dtype))
    if reduce == "mean":
        return record(wrap(result._array), (record(result, *sum_edges), _mean_gradient, pattern))
    slopes: list[Any] = [dense, values]
    if adds and winners is not None:
        slopes = [kernels.xp.ones_like(each._array) for each in slopes]
    return record(
        result,
        (values, _winning_values_gradient, matrix, batches, winners, slopes[0]),
        (dense, _winning_rows_gradient, matrix, batches, winners, slopes[1], dense._array.shape),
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
