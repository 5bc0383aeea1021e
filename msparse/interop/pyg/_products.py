"""What lazy messages end in. Features are (nodes, channels) or (nodes, heads, channels)."""

from collections.abc import Callable, Sequence
from typing import Any

from msparse._core.scoping import quietly
from msparse._sparse.products import over_edges
from msparse.interop.torch import _operators
from msparse.interop.torch._gpu import as_pytorch
from msparse.interop.torch._library import Context, Tensor, torch
from msparse.interop.torch._operands import operand, result
from msparse.interop.torch._patterns import Indices

FUSED_DTYPES = torch.float32, torch.float64


def to_save(x: Tensor) -> Tensor:
    """Features for a backward pass. PyG saves gathered rows, so callers may write to their own."""
    return x.clone() if torch.is_grad_enabled() else x


def sums(graph: Indices, x: Tensor, weights: Tensor | None, reduce: str) -> Tensor:
    """The sum or the mean of `x[source] * weights` at each target."""
    edges = len(graph.columns)
    weights = x.new_ones(edges) if weights is None else weights
    if weights.numel() == edges:
        x = to_save(x) if weights.requires_grad else x
        out = _operators.spmm(graph, weights.reshape(edges), x.flatten(1), reduce, None)
        return out if x.ndim == 2 else out.view(-1, *x.shape[1:]).clone()
    return _by_head(_operators.spmm(graph, weights.squeeze(-1), _by_head(x), reduce, None))


def dot_products(graph: Indices, left: Tensor, right: Tensor) -> Tensor:
    """`(left[target] * right[source]).sum(-1)`."""
    return _operators.sddmm(graph, _by_head(left), _by_head(right), "sum", None)


def _by_head(x: Tensor) -> Tensor:
    """A copy, with nodes and heads swapped."""
    return x.transpose(0, -2).clone(memory_format=torch.contiguous_format)


def extremes(graph: Indices, x: Tensor, reduce: str) -> Tensor:
    """The max or the min of `x[source]` at each target. Tied edges share the gradient."""
    return msparse_extremes.apply(graph, x.flatten(1), reduce).view(-1, *x.shape[1:])


class msparse_extremes(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Context, graph: Indices, x: Tensor, reduce: str) -> Tensor:
        out = _operators.spmm(graph, x.new_ones(len(graph.columns)), x, reduce, None)
        ctx.graph, ctx.reduce = graph, reduce
        ctx.save_for_backward(x, out)
        return out

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        graph, (x, out) = ctx.graph, ctx.saved_tensors

        def as_pyg(x: Tensor) -> Tensor:
            targets = graph.rows.long()[:, None].expand(-1, x.shape[1])
            options = {"reduce": f"a{ctx.reduce}", "include_self": False}
            return x.new_zeros(out.shape).scatter_reduce(0, targets, x[graph.columns], **options)

        if _needs_pytorch(gradient):
            return None, *gradients_of(as_pyg, [x], gradient), None
        return None, _on_arrays(over_edges.tied_gradient, graph, x, out, gradient), None


def rectified_scores(
    graph: Indices, left: Tensor, right: Tensor, weights: Tensor, slope: float
) -> Tensor:
    """`(leaky_relu(left[target] + right[source], slope) * weights).sum(-1)`."""
    left, right = (to_save(x).reshape(len(x), -1, x.shape[-1]) for x in (left, right))
    return msparse_scores.apply(graph, slope, left, right, weights.reshape(left.shape[1:]))


class msparse_scores(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Context, graph: Indices, slope: float, *operands: Tensor) -> Tensor:
        ctx.graph, ctx.slope = graph, slope
        ctx.save_for_backward(*operands)
        return _on_arrays(over_edges.rectified_scores, graph, *operands, slope=slope)

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        graph, slope, (left, right, weights) = ctx.graph, ctx.slope, ctx.saved_tensors

        def as_pyg(left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
            total = left[graph.rows] + right[graph.columns]
            return (torch.nn.functional.leaky_relu(total, slope) * weights).sum(-1)

        if _needs_pytorch(gradient):
            return None, None, *gradients_of(as_pyg, [left, right, weights], gradient)
        at_left, at_right = (
            _on_arrays(over_edges.summed_slopes, graph, *pair, gradient, slope=slope, axis=axis)
            for axis, pair in enumerate([(left, right), (right, left)])
        )
        # A rectified number is its slope times itself, so the same sums serve the weights.
        of_weights = (at_left * left).sum(0) + (at_right * right).sum(0)
        return None, None, at_left.mul_(weights), at_right.mul_(weights), of_weights


def _needs_pytorch(gradient: Tensor) -> bool:
    """Whether a backward pass is itself differentiated, or batched."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor(gradient)
    return torch.is_grad_enabled() or is_batched or torch._C._are_functorch_transforms_active()


def _on_arrays(
    function: Callable[..., Any], graph: Indices, *tensors: Tensor, **options: float
) -> Tensor:
    assert graph.pattern is not None
    dtype = tensors[0].dtype
    with as_pytorch(graph.pattern.device):
        arrays = [operand(each.to_dense().contiguous(), dtype) for each in tensors]
        return result(quietly(function, graph.pattern, *arrays, *options.values()), dtype)


def gradients_of(
    function: Callable[..., Tensor], operands: Sequence[Any], gradient: Tensor
) -> list[Tensor | None]:
    """PyTorch's gradients of a function, which is computed again for them."""
    is_differentiated = torch.is_grad_enabled()
    needs = [isinstance(it, Tensor) and it.requires_grad for it in operands]
    with torch.enable_grad():
        # Each gets a view of its own, since one may depend on another.
        views = [it.view_as(it) if need else it for it, need in zip(operands, needs, strict=True)]
        inputs = [view for view, need in zip(views, needs, strict=True) if need]
        found = iter(
            torch.autograd.grad(function(*views), inputs, gradient, create_graph=is_differentiated)
        )
    return [next(found) if need else None for need in needs]
