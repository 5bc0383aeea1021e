"""Which calls of a layer our kernels reproduce."""

from typing import TypeAlias

from msparse.interop.pyg._graphs import pyg
from msparse.interop.torch._library import Tensor, torch

Size: TypeAlias = tuple[int | None, int | None] | None  # the numbers of sources and targets
Layer: TypeAlias = pyg.nn.MessagePassing

REDUCTIONS = {
    pyg.nn.SumAggregation: "sum",
    pyg.nn.MeanAggregation: "mean",
    pyg.nn.MaxAggregation: "max",
    pyg.nn.MinAggregation: "min",
}
_STEPS = "message", "aggregate", "update", "edge_update"
_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
]
_MODULE_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


def covered_shape(
    layer: Layer,
    base: type,
    edge_index: Tensor,
    pair: tuple[Tensor, Tensor | None],
    size: Size = None,
    weights: Tensor | None = None,
) -> tuple[int, int] | None:
    """The numbers of targets and sources, or None if the call is one for PyG's own code."""
    is_covered = (
        _is_edge_list(edge_index, weights)
        and _is_feature_matrix(layer, pair[0], edge_index.device)
        and _has_plain_reduction(layer)
        and not _is_customised(layer, base)
        and not _is_transformed()
    )
    return _shape(layer, pair[0], pair[1], size) if is_covered else None


def _is_edge_list(edge_index: object, weights: Tensor | None) -> bool:
    return (
        isinstance(edge_index, Tensor)
        and edge_index.layout == torch.strided
        and not isinstance(edge_index, pyg.EdgeIndex)
        and edge_index.dtype in (torch.int32, torch.int64)
        and edge_index.shape[:-1] == (2,)
        and (weights is None or weights.shape == edge_index.shape[1:])
    )


def _is_feature_matrix(layer: Layer, x: Tensor, device: torch.device) -> bool:
    is_matrix = isinstance(x, Tensor) and x.ndim == 2 and layer.node_dim in (0, -2)
    return is_matrix and x.is_floating_point() and x.device == device and (x.is_cpu or x.is_cuda)


def _has_plain_reduction(layer: Layer) -> bool:
    reduce = REDUCTIONS.get(type(layer.aggr_module))
    # PyG shares the gradient of a tied extreme, where our kernels give it to the first.
    return reduce in ("sum", "mean") or (reduce is not None and not torch.is_grad_enabled())


def _is_customised(layer: Layer, base: type) -> bool:
    """Whether anything watches or replaces the steps that we skip."""
    aggregation = layer.aggr_module
    return bool(
        layer.explain
        or any(getattr(layer, hooks) for hooks in _HOOKS)
        or any(getattr(aggregation, hooks) for hooks in _MODULE_HOOKS)
        or any(getattr(torch.nn.modules.module, f"_global{hooks}") for hooks in _MODULE_HOOKS)
        or _has_replaced(layer, base, _STEPS)
        or _has_replaced(aggregation, type(aggregation), ("forward", "reduce"))
        or not (_is_generic(layer, "propagate") and _is_generic(layer, "edge_updater"))
    )


def _has_replaced(module: torch.nn.Module, base: type, steps: tuple[str, ...]) -> bool:
    """Whether a step was replaced on the instance, in a subclass, or in PyG's own class."""
    return any(
        step in vars(module)
        or getattr(type(module), step) is not getattr(base, step)
        or not _home(getattr(base, step)).startswith("torch_geometric.")
        for step in steps
    )


def _is_generic(layer: Layer, step: str) -> bool:
    """Whether a step is PyG's own: from its base class, or from a module that it generated."""
    return _home(getattr(layer, step)).endswith((".message_passing", f"_{step}"))


def _home(function: object) -> str:
    """The module in which a function was written. `functools.wraps` overwrites `__module__`."""
    return getattr(function, "__globals__", {}).get("__name__", "")


def _is_transformed() -> bool:
    """Whether PyTorch is in a mode that our operators do not support."""
    return (
        torch.autograd.forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
    )


def _shape(
    layer: Layer, sources: Tensor, targets: Tensor | None, size: Size
) -> tuple[int, int] | None:
    """The numbers of targets and sources. None if they conflict with `size`, which PyG reports."""
    if layer.flow != "source_to_target":  # then a pair's roles are swapped
        nodes = sources.shape[0]
        return (nodes, nodes) if targets is sources and size is None else None
    source_count, target_count = size or (None, None)
    if targets is not None:
        if target_count not in (None, targets.shape[0]):
            return None
        target_count = targets.shape[0]
    if source_count not in (None, sources.shape[0]):
        return None
    return sources.shape[0] if target_count is None else target_count, sources.shape[0]
