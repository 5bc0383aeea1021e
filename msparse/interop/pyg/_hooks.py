"""What takes the calls of PyG's functions. Each gives a result, or a reason to leave the call."""

import functools
from collections.abc import Callable
from typing import Any

from msparse.interop import torch as bridge
from msparse.interop._switch import SMALL, TRANSFORMED, UNSUITED
from msparse.interop.pyg import _messages, _products
from msparse.interop.pyg._graphs import as_index, graph_of, is_plain, is_small, is_transformed, pyg
from msparse.interop.pyg._messages import Lazy
from msparse.interop.torch import _operators
from msparse.interop.torch._library import Tensor, torch

_LEAST_WIDTH = 8  # of rows that are scattered

_Function = Callable[..., Any]
_REDUCTIONS = {"add": "sum", "amax": "max", "amin": "min"} | {
    name: name for name in ("sum", "mean", "max", "min")
}
_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
_WATCHERS = [
    f"_{step}_forward_{kind}"
    for step in ("message", "aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
]


def _are_rows(tensor: Any, dim: object) -> bool:
    """Whether a tensor holds floats, and `dim` is its first axis."""
    is_ours = type(tensor) is Lazy or is_plain(tensor)
    return is_ours and tensor.dtype in _FLOATS and dim in (0, -tensor.ndim)


def _has_few_rows(tensor: Any) -> bool:
    rows = tensor.shape[0] if isinstance(tensor, Tensor) and tensor.ndim else 0
    return not rows or is_small(rows, tensor.numel() / rows)


def gather(select: _Function, layer: Any, src: Any, index: Any) -> Lazy | str:
    if not (isinstance(src, Tensor) and isinstance(index, Tensor) and src.ndim in (2, 3)):
        return UNSUITED
    if is_small(index.numel(), src.numel() / (src.shape[0] or 1)):
        return SMALL
    src, index = _messages.real_of(src), as_index(index, src.device)
    if index is None or not _are_rows(src, layer.node_dim):
        return UNSUITED
    if any(getattr(layer, hooks) for hooks in _WATCHERS):
        return "a hook may keep them"
    if is_transformed():
        return TRANSFORMED
    if type(layer).edge_update is not pyg.nn.MessagePassing.edge_update:
        src = src.clone()  # what that step returns outlives the call, and may still be lazy
    return _messages.gathered(src, index, functools.partial(select, layer))


def scatter(
    _: _Function, src: Any, index: Any, dim: Any, dim_size: Any, reduce: Any
) -> Tensor | str:
    if _has_few_rows(src):
        return SMALL
    is_lazy = type(src) is Lazy and src.is_still("gathered", "scaled")
    if not (_are_rows(src, dim) and (reduce := _REDUCTIONS.get(reduce))):
        return UNSUITED
    targets = _index_for(src, index)
    if targets is None or not (is_lazy or src.numel() >= _LEAST_WIDTH * len(src)):
        return UNSUITED
    if is_transformed():
        return TRANSFORMED
    is_extreme = reduce in ("max", "min")
    if is_extreme and not _shares_ties(src):
        return UNSUITED
    if is_lazy and not (is_extreme and src.kind == "scaled"):
        source, sources, weights = _messages.factors_of(src)
    else:
        source, sources, weights = _messages.real_of(src), None, None
    count = _count_of(targets, dim_size)
    if (graph := graph_of(targets, sources, (count, len(source)))) is None:
        return "an index is out of range"
    if is_extreme:
        return _products.extremes(graph, _products.to_save(source) if is_lazy else source, reduce)
    return _products.sums(graph, source, weights, reduce)


def _index_for(src: Tensor, index: object) -> Tensor | None:
    """An index with a position for each row."""
    found = as_index(index, src.device)
    return found if found is not None and found.shape == src.shape[:1] else None


def _count_of(index: Tensor, given: Any) -> int:
    return int(index.max()) + 1 if given is None else int(given)


def _shares_ties(src: Tensor) -> bool:
    """Whether we give PyG's gradient. On a GPU it would use torch-scatter, which picks a winner."""
    has_winners = pyg.typing.WITH_TORCH_SCATTER and src.is_cuda
    return src.dtype in _products.FUSED_DTYPES and not has_winners


def softmax(_: _Function, src: Any, index: Any, ptr: Any, num_nodes: Any, dim: Any) -> Tensor | str:
    if _has_few_rows(src):
        return SMALL
    if not _are_rows(src, dim) or (targets := _index_for(src, index)) is None:
        return UNSUITED
    if is_transformed():
        return TRANSFORMED
    if (graph := graph_of(targets, None, (_count_of(targets, num_nodes), len(src)))) is None:
        return "an index is out of range"
    scores = _messages.real_of(src).reshape(len(src), -1)
    if src.is_cuda and torch.is_autocast_enabled():  # under which PyG's `exp` gives float32
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    # The backward pass needs our result, whereas the caller may write to PyG's.
    return _operators.edge_softmax(graph, scores).view(src.shape).clone()


def spmm(_: _Function, src: Any, other: Any, reduce: Any) -> Tensor | str:
    is_coo = type(src) is Tensor and src.is_sparse and src.is_coalesced()
    if not (is_coo or (type(src) is Tensor and src.layout is torch.sparse_csr)):
        return UNSUITED
    if not (is_plain(other) and src.ndim == src.sparse_dim() == other.ndim == 2):
        return UNSUITED
    if is_small(src._nnz(), other.shape[1]):
        return SMALL
    is_alike = (src.shape[1], src.dtype, src.device) == (len(other), other.dtype, other.device)
    if not (is_alike and src.dtype in _FLOATS and _REDUCTIONS.get(reduce) in ("sum", "mean")):
        return UNSUITED
    return TRANSFORMED if is_transformed() else bridge.spmm(src, other, reduce=_REDUCTIONS[reduce])
