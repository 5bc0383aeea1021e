"""The sparse operators of `torch.ops.msparse`, whose gradients are these operators again.

Values are (nnz,) beside dense operands that have the pattern's batch, or (nnz, H) beside H heads.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape
from msparse._core.backends import in_dtype, kernels_of
from msparse._core.patterns.pattern import Pattern
from msparse._core.scoping import quietly
from msparse._sparse.products import core
from msparse._sparse.products.batching import Batches
from msparse._sparse.products.core import EXTREMES, Layout, Reduction
from msparse._sparse.products.options import reduced_dtype
from msparse._sparse.softmax import line_softmax, line_softmax_gradient
from msparse.interop.torch._gpu import as_pytorch
from msparse.interop.torch._library import Context, Tensor, is_traced, operator, torch
from msparse.interop.torch._memory import hold_if_borrowed
from msparse.interop.torch._operands import common_dtype, operand, result
from msparse.interop.torch._patterns import SCHEMA, Indices, pattern_from

_Operand: TypeAlias = Tensor | str | None
_Tensors: TypeAlias = Sequence[Tensor | None]
_PLAIN = frozenset({Tensor, torch.nn.Parameter, str, type(None)})


class Output(NamedTuple):
    shape: Shape
    dtype: torch.dtype
    heads: int | None


class SparseOperator:
    """An operator that is registered for whatever traces it, and called directly by plain code.

    The trip through PyTorch's dispatcher would take longer than a small product.
    `describe(indices, *operands)` checks the operands, and `compute(layout, output, *operands)`
    gives the result as an array. A `derivative` is `save(ctx, output, *operands)`, which gives the
    tensors to keep, and `backward(ctx, indices, gradient, *kept)`, which gives the gradients. Only
    the first two operands can have any, and `ctx.needs` says which do.
    """

    def __init__(
        self,
        name: str,
        arguments: str,
        describe: Callable[..., Output],
        compute: Callable[..., Array],
        derivative: tuple[Callable[..., _Tensors], Callable[..., _Tensors]] | None = None,
        adds_duplicates: bool = True,
    ) -> None:
        self._describe, self._compute, self._adds_duplicates = describe, compute, adds_duplicates
        self._defined = operator(f"{name}({SCHEMA}, {arguments}) -> Tensor", self._real, self._fake)
        if derivative:
            self.save, self.backward = derivative
            torch.library.register_autograd(
                self._defined, self._traced_backward, setup_context=self._traced_save
            )

    def __call__(self, indices: Indices, *operands: _Operand) -> Tensor:
        if indices.pattern is None or is_traced() or not _PLAIN.issuperset(map(type, operands)):
            return self._defined(*indices[:4], *operands)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*operands):
            return msparse_operator.apply(self, indices, *operands)
        return self.run(indices, *operands)

    def run(self, indices: Indices, first: Tensor, *others: _Operand) -> Tensor:
        output, pattern = self._describe(indices, first, *others), indices.pattern
        assert pattern is not None
        if 0 in output.shape or not (pattern.nnz and first.numel()):
            return indices.columns.new_zeros(output.shape, dtype=output.dtype)
        adds_duplicates = self._adds_duplicates and indices.layout != "edges"
        with as_pytorch(pattern.device):
            layout = pattern.plan(_layout, output.heads, adds_duplicates)
            return result(quietly(self._compute, layout, output, first, *others), output.dtype)

    def _real(
        self, rows: Tensor, columns: Tensor, shape: list[int], layout: str, *operands: _Operand
    ) -> Tensor:
        given = rows, columns, tuple(shape), layout
        hold_if_borrowed(columns)
        return self.run(Indices(*given, pattern_from(*given)), *operands)

    def _fake(
        self, rows: Tensor, columns: Tensor, shape: list[int], layout: str, *operands: _Operand
    ) -> Tensor:
        output = self._describe(Indices(rows, columns, tuple(shape), layout), *operands)
        return columns.new_empty(output.shape, dtype=output.dtype)

    def _traced_save(self, ctx: Context, inputs: Sequence[Any], output: Tensor) -> None:
        rows, columns, ctx.shape, ctx.layout, *operands = inputs
        ctx.needs = ctx.needs_input_grad[4:6]
        ctx.save_for_backward(rows, columns, *self.save(ctx, output, *operands))

    def _traced_backward(self, ctx: Context, gradient: Tensor) -> _Tensors:
        rows, columns, *kept = ctx.saved_tensors
        indices = Indices(rows, columns, tuple(ctx.shape), ctx.layout)
        return _for_each_input(ctx, 4, self.backward(ctx, indices, gradient, *kept))


class msparse_operator(torch.autograd.Function):  # type: ignore[misc]
    """Records a direct call. PyTorch shows this class's name in a result's `grad_fn`."""

    @staticmethod
    def forward(
        ctx: Context, called: SparseOperator, indices: Indices, *operands: _Operand
    ) -> Tensor:
        output = called.run(indices, *operands)
        ctx.called, ctx.indices, ctx.needs = called, indices, ctx.needs_input_grad[2:4]
        ctx.save_for_backward(*called.save(ctx, output, *operands))
        return output

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> _Tensors:
        indices = ctx.indices
        if torch._C._functorch.is_legacy_batchedtensor(gradient):
            indices = indices._replace(pattern=None)  # only the dispatcher can loop over the batch
        gradients = ctx.called.backward(ctx, indices, gradient, *ctx.saved_tensors)
        return _for_each_input(ctx, 2, gradients)


def _for_each_input(ctx: Context, first: int, gradients: _Tensors) -> _Tensors:
    """Put the gradients at input number `first`, and None at the other inputs."""
    rest = len(ctx.needs_input_grad) - first - len(gradients)
    return (*[None] * first, *gradients, *[None] * rest)


def _layout(pattern: Pattern, heads: int | None, adds_duplicates: bool) -> Layout:
    """An operator's dense operands have the pattern's own batch."""
    batch = pattern.sparse_shape[:-2]
    return core.layout_of(pattern, Batches(batch, batch, batch), heads, adds_duplicates)


def _require_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")


def _head_axis(indices: Indices, values: Tensor) -> Shape:
    """Check the shape of `values`, and return (H,) if it has H heads."""
    heads = values.shape[1:2] if len(indices.shape) == 2 else ()
    # Kernels go by the pattern, and the index tensors may have been resized since it was made.
    stored = indices.columns.numel() if indices.pattern is None else indices.pattern.nnz
    _require_shape("values", values, stored, *heads)
    return heads


def _describe_product(
    indices: Indices, values: Tensor, x: Tensor, reduce: str, *_: _Operand, transposed: bool = False
) -> Output:
    *batch, rows, columns = indices.shape
    if transposed:
        rows, columns = columns, rows
    heads, width = _head_axis(indices, values), x.shape[-1]
    _require_shape("x", x, *heads, *batch, columns, width)
    dtype = common_dtype(values, x)
    kind = "c" if dtype.is_complex else "f" if dtype.is_floating_point else "i"
    dtype = reduced_dtype(reduce, dtype, kind, torch.get_default_dtype())
    return Output((*heads, *batch, rows, width), dtype, heads[0] if heads else None)


def _describe_winners(indices: Indices, values: Tensor, x: Tensor, reduce: str) -> Output:
    return _describe_product(indices, values, x, reduce)._replace(dtype=torch.int64)


def _describe_samples(indices: Indices, left: Tensor, right: Tensor, *_: _Operand) -> Output:
    *batch, rows, columns = indices.shape
    heads = () if batch else left.shape[:-2][:1]
    _require_shape("left", left, *heads, *batch, rows, left.shape[-1])
    _require_shape("right", right, *heads, *batch, columns, left.shape[-1])
    shape = indices.columns.numel(), *heads
    return Output(shape, common_dtype(left, right), heads[0] if heads else None)


def _describe_softmax(indices: Indices, scores: Tensor, *gradients: Tensor) -> Output:
    _head_axis(indices, scores)
    for gradient in gradients:
        _require_shape("the gradient", gradient, *scores.shape)
    if not scores.is_floating_point():
        raise TypeError(f"edge_softmax needs real floats, not {scores.dtype}")
    return Output(scores.shape, scores.dtype, None)


def _stored(values: Tensor) -> Array:
    """Values stay in their own dtype, in which their duplicates are added."""
    return operand(values, values.dtype)


def _reduction(layout: Layout, reduce: str, winners: Tensor | None, width: int) -> Reduction:
    if winners is None:
        return Reduction(reduce)
    shape = layout.heads or 1, layout.matrix.rows, width
    return Reduction(reduce, operand(winners, torch.int64).reshape(shape))


def _product(
    layout: Layout, output: Output, values: Tensor, x: Tensor, reduce: str, winners: Tensor | None
) -> Array:
    right, reduction = operand(x, output.dtype), _reduction(layout, reduce, winners, x.shape[-1])
    if winners is not None:
        terms = core.winning_terms(layout, _stored(values), right, reduction.winners)
        return terms.reshape(output.shape)
    out = kernels_of(right).empty(output.shape, right.dtype)
    return core.product(layout, _stored(values), right, out, reduction)


def _transposed_product(
    layout: Layout, output: Output, values: Tensor, x: Tensor, reduce: str, winners: Tensor | None
) -> Array:
    left, reduction = operand(x, output.dtype), _reduction(layout, reduce, winners, x.shape[-1])
    shape = output.shape
    return core.transposed_product(layout, _stored(values), left, shape, left.dtype, reduction)


def _sampled_product(
    layout: Layout, output: Output, x: Tensor, y: Tensor, reduce: str, winners: Tensor | None
) -> Array:
    left, right = operand(x, output.dtype), operand(y, output.dtype)
    reduction = _reduction(layout, reduce, winners, x.shape[-1])
    return core.sampled_product(layout, left, right, left.dtype, reduction)


def _winners(layout: Layout, output: Output, values: Tensor, x: Tensor, reduce: str) -> Array:
    right = operand(x, common_dtype(values, x))
    extremes = kernels_of(right).empty(output.shape, right.dtype)
    winners = core.empty_winners(layout, extremes)
    core.product(layout, _stored(values), right, extremes, Reduction(reduce, winners))
    return in_dtype(winners, dtypes.int64).reshape(output.shape)


def _softmax(layout: Layout, _: Output, scores: Tensor) -> Array:
    return line_softmax(_stored(scores), layout.matrix, layout.order)


def _softmax_gradient(layout: Layout, _: Output, softmax: Tensor, gradient: Tensor) -> Array:
    return line_softmax_gradient(_stored(gradient), _stored(softmax), layout.matrix, layout.order)


def _save_factors(
    ctx: Context, _: Tensor, first: Tensor, second: Tensor, reduce: str, winners: Tensor | None
) -> _Tensors:
    """A factor is kept only if the other's gradient, or the search for winners, needs it."""
    ctx.reduce, ctx.is_complex = reduce, (first.is_complex(), second.is_complex())
    if reduce in EXTREMES and winners is None:
        return first, second, None
    return first if ctx.needs[1] else None, second if ctx.needs[0] else None, winners


def _product_backward(
    given: str,
    ctx: Context,
    indices: Indices,
    gradient: Tensor,
    first: Tensor,
    second: Tensor,
    winners: Tensor | None,
) -> _Tensors:
    """The gradients of the product whose result has the role `given`.

    Each product takes two of values, left and right, in that order, and gives the third. With the
    gradient in the result's role, the product that gives a factor's role gives its gradient.
    """
    if ctx.reduce in EXTREMES and winners is None:
        winners = _spmm_winners(indices, first.detach(), second.detach(), ctx.reduce)
    products = {"values": sddmm, "left": spmm, "right": spmm_transposed}
    roles = [role for role in products if role != given]
    gradient = gradient.to_dense().contiguous()
    gradients: list[Tensor | None] = [None, None]
    for side, other in enumerate([second, first]):
        if ctx.needs[side]:
            known = {given: gradient, roles[1 - side]: other.conj()}
            factors = [known[role] for role in products if role in known]
            found = products[roles[side]](indices, *factors, ctx.reduce, winners)
            # PyTorch casts a gradient to its operand's dtype, but not from complex to real.
            gradients[side] = found if ctx.is_complex[side] else found.real
    return gradients


def _softmax_backward(_: Context, indices: Indices, gradient: Tensor, output: Tensor) -> _Tensors:
    gradient = gradient.to_dense()
    if not torch.is_grad_enabled():
        return [_edge_softmax_backward(indices, output, gradient)]
    # A higher derivative is wanted, so the same is computed from products, which have gradients.
    ones = output.new_ones(*output.shape[1:], *indices.shape[:-2], indices.shape[-1], 1)
    row_means = spmm(indices, output * gradient, ones, "sum", None)
    return [output * (gradient - sddmm(indices, row_means, ones, "sum", None))]


def _product_operator(
    name: str, role: str, describe: Callable[..., Output], compute: Callable[..., Array]
) -> SparseOperator:
    factors = "Tensor left, Tensor right" if role == "values" else "Tensor values, Tensor x"
    arguments = f"{factors}, str reduce, Tensor? winners"
    derivative = _save_factors, partial(_product_backward, role)
    return SparseOperator(name, arguments, describe, compute, derivative)


spmm = _product_operator("spmm", "left", _describe_product, _product)
spmm_transposed = _product_operator(
    "spmm_transposed", "right", partial(_describe_product, transposed=True), _transposed_product
)
sddmm = _product_operator("sddmm", "values", _describe_samples, _sampled_product)
_spmm_winners = SparseOperator(
    "spmm_winners", "Tensor values, Tensor x, str reduce", _describe_winners, _winners
)
edge_softmax = SparseOperator(
    "edge_softmax",
    "Tensor scores",
    _describe_softmax,
    _softmax,
    (lambda ctx, output, scores: [output], _softmax_backward),
    adds_duplicates=False,
)
_edge_softmax_backward = SparseOperator(
    "edge_softmax_backward",
    "Tensor result, Tensor gradient",
    _describe_softmax,
    _softmax_gradient,
    adds_duplicates=False,
)
# The compiler would drop a plain `clone`, or put it off until the backward pass.
snapshot = operator("snapshot(Tensor values) -> Tensor", torch.clone, torch.empty_like)
