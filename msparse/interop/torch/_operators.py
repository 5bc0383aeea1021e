"""The sparse operators of `torch.ops.msparse`, whose gradients are these operators again.

Values are (nnz,) beside dense operands that have the pattern's batch, or (nnz, H) beside H heads.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from msparse._base.arrays import Array
from msparse._sparse.products import stored_order
from msparse.interop.torch._dispatch import Result, SparseOperator
from msparse.interop.torch._library import Tensor, common_dtype, operand, torch
from msparse.interop.torch._patterns import Indices

EXTREMES = "max", "min"


def _require_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")


def _heads(indices: Indices, values: Tensor) -> Sequence[int]:
    """The axis of heads, if `values` has one."""
    heads = values.shape[1:2] if len(indices.shape) == 2 else ()
    # By a backward pass the owner may have resized the tensors, but kernels go by the pattern.
    stored = indices.columns.numel() if indices.pattern is None else indices.pattern.nnz
    _require_shape("values", values, stored, *heads)
    return heads


def _product(
    indices: Indices, values: Tensor, x: Tensor, reduce: str, _: Any = None, axis: int = -1
) -> Result:
    """`x` has a row for each position along the matrix's `axis`."""
    batch, width = (*_heads(indices, values), *indices.shape[:-2]), x.shape[-1]
    _require_shape("x", x, *batch, indices.shape[axis], width)
    dtype = common_dtype(values, x)
    if reduce == "mean" and not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    if reduce in EXTREMES and dtype.is_complex:
        raise TypeError(f"{reduce} needs numbers that have an order, not {dtype}")
    return Result((*batch, indices.shape[-3 - axis], width), dtype)


def _samples(indices: Indices, left: Tensor, right: Tensor, *_: Any) -> Result:
    *batch, rows, columns = indices.shape
    heads = () if batch else left.shape[:-2][:1]
    _require_shape("left", left, *heads, *batch, rows, left.shape[-1])
    _require_shape("right", right, *heads, *batch, columns, left.shape[-1])
    return Result((indices.columns.numel(), *heads), common_dtype(left, right))


def _like_scores(indices: Indices, scores: Tensor, *others: Tensor) -> Result:
    _heads(indices, scores)
    for other in others:
        _require_shape("the gradient", other, *scores.shape)
    if not scores.is_floating_point():
        raise TypeError(f"edge_softmax needs real floats, not {scores.dtype}")
    return Result(scores.shape, scores.dtype)


def _columns(values: Tensor) -> Array:
    """Duplicates are added in the dtype that they are stored in."""
    array = operand(values, values.dtype)
    return array if array.ndim == 2 else array[:, None]


def _by_head(dense: Tensor | None, rows: int, dtype: torch.dtype) -> Array | None:
    if dense is None:
        return None
    array = operand(dense, dtype)
    return array.reshape(-1, rows, array.shape[-1])


def _entries(indices: Indices) -> stored_order.Entries:
    return stored_order.entries_of(indices.pattern, indices.layout != "edges")


def _multiply(indices: Any, dtype: Any, values: Tensor, x: Tensor, reduce: str, won: Any) -> Array:
    entries = _entries(indices)
    right, winners = _by_head(x, entries.csr.columns, dtype), _winners(entries, won)
    return stored_order.product(entries, _columns(values), right, reduce, winners)


def _multiply_transposed(
    indices: Indices, dtype: Any, values: Tensor, x: Tensor, reduce: str, won: Any
) -> Array:
    entries = _entries(indices)
    left, winners = _by_head(x, entries.csr.rows, dtype), _winners(entries, won)
    return stored_order.transposed_product(entries, _columns(values), left, reduce, winners)


def _sample(indices: Any, dtype: Any, left: Tensor, right: Tensor, reduce: str, won: Any) -> Array:
    entries = _entries(indices)
    sides = _by_head(left, entries.csr.rows, dtype), _by_head(right, entries.csr.columns, dtype)
    return stored_order.sampled(entries, *sides, reduce, _winners(entries, won))


def _find_winners(indices: Indices, _: Any, values: Tensor, x: Tensor, reduce: str) -> Array:
    entries = _entries(indices)
    right = _by_head(x, entries.csr.columns, common_dtype(values, x))
    return stored_order.find_winners(entries, _columns(values), right, reduce)


def _winners(entries: Any, winners: Tensor | None) -> Array | None:
    return _by_head(winners, entries.csr.rows, torch.int64)


def _over_rows(step: Callable[..., Array], indices: Indices, _: Any, *scores: Tensor) -> Array:
    return step(stored_order.entries_of(indices.pattern, False), *map(_columns, scores))


_FACTORS = "Tensor values, Tensor x, str reduce"
spmm = SparseOperator("spmm", f"{_FACTORS}, Tensor? winners", _product, _multiply)
spmm_transposed = SparseOperator(
    "spmm_transposed",
    f"{_FACTORS}, Tensor? winners",
    functools.partial(_product, axis=-2),
    _multiply_transposed,
)
sddmm = SparseOperator(
    "sddmm", "Tensor left, Tensor right, str reduce, Tensor? winners", _samples, _sample
)
_spmm_winners = SparseOperator(
    "spmm_winners",
    _FACTORS,
    lambda *arguments: _product(*arguments)._replace(dtype=torch.int64),
    _find_winners,
)
edge_softmax = SparseOperator(
    "edge_softmax",
    "Tensor scores",
    _like_scores,
    functools.partial(_over_rows, stored_order.softmax),
)
_edge_softmax_backward = SparseOperator(
    "edge_softmax_backward",
    "Tensor result, Tensor gradient",
    _like_scores,
    functools.partial(_over_rows, stored_order.softmax_gradient),
)


def _save_factors(
    ctx: Any, _: Tensor, first: Tensor, second: Tensor, reduce: str, winners: Tensor | None
) -> Sequence[Tensor | None]:
    """Each factor is kept only if the other's gradient needs it, or the search for winners."""
    ctx.reduce, ctx.is_complex = reduce, (first.is_complex(), second.is_complex())
    if reduce in EXTREMES and winners is None:
        return first, second, None
    return first if ctx.needs[1] else None, second if ctx.needs[0] else None, winners


def _bilinear(of_first: Callable[..., Any], of_second: Callable[..., Any]) -> Callable[..., Any]:
    """A backward pass. A rule gives an operator and its factors, from the gradient and a factor."""

    def backward(
        ctx: Any, indices: Indices, gradient: Tensor, first: Any, second: Any, winners: Any
    ) -> list[Tensor | None]:
        if ctx.reduce in EXTREMES and winners is None:
            winners = _spmm_winners(indices, first.detach(), second.detach(), ctx.reduce)
        gradients: list[Tensor | None] = [None, None]
        gradient = gradient.to_dense().contiguous()
        for side, (rule, other) in enumerate([(of_first, second), (of_second, first)]):
            if ctx.needs[side]:
                adjoint, *factors = rule(gradient, other.conj())
                found = adjoint(indices, *factors, ctx.reduce, winners)
                # PyTorch casts a gradient to its operand's dtype, but not from complex to real.
                gradients[side] = found if ctx.is_complex[side] else found.real
        return gradients

    return backward


for _operator, *_rules in [
    (spmm, lambda g, x: (sddmm, g, x), lambda g, values: (spmm_transposed, values, g)),
    (spmm_transposed, lambda g, x: (sddmm, x, g), lambda g, values: (spmm, values, g)),
    (sddmm, lambda g, right: (spmm, g, right), lambda g, left: (spmm_transposed, g, left)),
]:
    _operator.differentiate(_save_factors, _bilinear(*_rules))


def _softmax_backward(_: Any, indices: Indices, gradient: Tensor, output: Tensor) -> list[Tensor]:
    gradient = gradient.to_dense()
    if not torch.is_grad_enabled():
        return [_edge_softmax_backward(indices, output, gradient)]
    # The same from products, which have gradients of their own.
    ones = output.new_ones(*output.shape[1:], *indices.shape[:-2], indices.shape[-1], 1)
    row_means = spmm(indices, output * gradient, ones, "sum", None)
    return [output * (gradient - sddmm(indices, row_means, ones, "sum", None))]


edge_softmax.differentiate(lambda _, output, scores: [output], _softmax_backward)
