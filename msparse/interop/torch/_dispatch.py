"""A sparse operator: registered for whatever traces it, and called directly by plain code.

The trip through PyTorch's dispatcher and back would take longer than a small product.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msparse._base.arrays import Array
from msparse.interop.torch._library import Tensor, in_scope, is_traced, operator, result, torch
from msparse.interop.torch._memory import hold_if_borrowed
from msparse.interop.torch._patterns import SCHEMA, Indices, pattern_from

_PLAIN = frozenset({Tensor, torch.nn.Parameter, str, type(None)})


class Result(NamedTuple):
    shape: Sequence[int]
    dtype: torch.dtype


class SparseOperator:
    """`describe(indices, ...)` checks the operands, and `compute(indices, dtype, ...)` works."""

    def __init__(
        self,
        name: str,
        arguments: str,
        describe: Callable[..., Result],
        compute: Callable[..., Array],
    ) -> None:
        self._name, self._describe, self._compute = name, describe, compute
        self._defined = operator(f"{name}({SCHEMA}, {arguments}) -> Tensor", self._real, self._fake)

    def __call__(self, indices: Indices, *operands: Any) -> Tensor:
        if indices.pattern is None or is_traced() or not _PLAIN.issuperset(map(type, operands)):
            return self._defined(*indices[:4], *operands)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*operands):
            return self._recorded(indices, *operands)
        return self._run(indices, *operands)

    def differentiate(self, save: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """Only the first two operands can have gradients, and `ctx.needs` says which do.

        `save(ctx, output, *operands)` returns the tensors to keep, and
        `backward(ctx, indices, gradient, *kept)` those two gradients.
        """

        def forward(ctx: Any, indices: Indices, *operands: Any) -> Tensor:
            output = self._run(indices, *operands)
            ctx.indices, ctx.needs = indices, ctx.needs_input_grad[1:3]
            ctx.save_for_backward(*save(ctx, output, *operands))
            return output

        def direct_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
            indices = ctx.indices
            if torch._C._functorch.is_legacy_batchedtensor(gradient):  # the dispatcher loops
                indices = indices._replace(pattern=None)
            return _placed(ctx, 1, backward(ctx, indices, gradient, *ctx.saved_tensors))

        def set_up(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
            rows, columns, ctx.shape, ctx.layout, *operands = inputs
            ctx.needs = ctx.needs_input_grad[4:6]
            ctx.save_for_backward(rows, columns, *save(ctx, output, *operands))

        def traced_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
            rows, columns, *kept = ctx.saved_tensors
            indices = Indices(rows, columns, tuple(ctx.shape), ctx.layout)
            return _placed(ctx, 4, backward(ctx, indices, gradient, *kept))

        steps = {"forward": staticmethod(forward), "backward": staticmethod(direct_backward)}
        function: Any = type(f"msparse_{self._name}_", (torch.autograd.Function,), steps)
        # What Function.apply does first is for torch.func, which counts as a trace.
        self._recorded = super(torch.autograd.Function, function).apply  # type: ignore[misc]
        torch.library.register_autograd(self._defined, traced_backward, setup_context=set_up)

    def _run(self, indices: Indices, *operands: Any) -> Tensor:
        size, dtype = self._describe(indices, *operands)
        if 0 in size or 0 in indices.shape or not (indices.columns.numel() and operands[0].numel()):
            return indices.columns.new_zeros(size, dtype=dtype)
        array = in_scope(indices.columns, self._compute, indices, dtype, *operands)
        return result(array.reshape(size), dtype)

    def _real(self, rows: Tensor, columns: Tensor, shape: Any, layout: str, *others: Any) -> Tensor:
        given = rows, columns, tuple(shape), layout
        hold_if_borrowed(columns)
        return self._run(Indices(*given, pattern_from(*given)), *others)

    def _fake(self, rows: Tensor, columns: Tensor, shape: Any, layout: str, *others: Any) -> Tensor:
        size, dtype = self._describe(Indices(rows, columns, tuple(shape), layout), *others)
        return columns.new_empty(size, dtype=dtype)


def _placed(ctx: Any, first: int, gradients: Sequence[Any]) -> tuple[Tensor | None, ...]:
    return (
        *[None] * first,
        *gradients,
        *[None] * (len(ctx.needs_input_grad) - first - len(gradients)),
    )
