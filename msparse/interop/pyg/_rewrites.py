"""PyG's functions from one edge list to another, such as `gcn_norm`, which layers repeat."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from msparse.interop._switch import SMALL, TRANSFORMED, UNSUITED
from msparse.interop.pyg._graphs import is_plain, is_small, is_transformed, pyg
from msparse.interop.torch._library import Tensor, torch
from msparse.interop.torch._memory import remembered, share_memos

_CONSTANTS = type(None), bool, int, float, str, torch.dtype, tuple
_Function = Callable[..., Any]


class _Parts(NamedTuple):
    tensors: list[Tensor]  # the first holds indices, if any does
    rest: Hashable


class _Given(NamedTuple):
    """Stands for a result that is one of the arguments."""

    position: int


def _parts(operand: Any) -> _Parts | None:
    """All that tells one operand from another, or None if we cannot compare it."""
    if type(operand) is pyg.EdgeIndex:
        facts = operand.sparse_size(), operand.sort_order, operand.is_undirected
        return _Parts([operand.as_tensor()], facts)
    if type(operand) is Tensor and operand.layout is torch.sparse_csr:
        return _Parts(
            [operand.col_indices(), operand.crow_indices(), operand.values()], operand.shape
        )
    if type(operand) is Tensor and operand.is_sparse and operand.is_coalesced():
        return _Parts([operand.indices(), operand.values()], operand.shape)
    if is_plain(operand):
        return _Parts([operand], None)
    return _Parts([], repr(operand)) if type(operand) in _CONSTANTS else None


def _refusal(edges: _Parts | None) -> str | None:
    if not (edges and edges.tensors and is_plain(edges.tensors[0])):
        return UNSUITED
    if edges.tensors[0].ndim == 0 or is_small(edges.tensors[0].shape[-1]):
        return SMALL
    return TRANSFORMED if is_transformed() else None


def each_time(rewrite: _Function, edge_index: Any, *arguments: Any) -> Any:
    """PyG computes the new edges. If they come out as before, they find their plans again."""
    refusal = _refusal(_parts(edge_index))
    return refusal or _related(rewrite(edge_index, *arguments), edge_index, rewrite)


def once(rewrite: _Function, edge_index: Any, *arguments: Any) -> Any:
    """A copy of the earlier result, if the operands are unchanged and need no gradient."""
    if refusal := _refusal(_parts(edge_index)):
        return refusal
    operands = edge_index, *arguments
    parts = [it for it in map(_parts, operands) if it]
    tensors = [tensor for it in parts for tensor in it.tensors]
    if len(parts) < len(operands) or not all(map(_is_comparable, tensors)):
        return each_time(rewrite, edge_index, *arguments)

    @torch.inference_mode(False)
    def compute() -> list[Any]:
        positions = {id(it): at for at, it in enumerate(operands) if isinstance(it, Tensor)}
        return [
            _Given(positions[id(it)]) if id(it) in positions else _copied(it)
            for it in rewrite(edge_index, *arguments)
        ]

    facts = [(len(it.tensors), it.rest) for it in parts]
    kept = remembered((rewrite, torch.get_default_dtype(), *facts), tensors, compute)
    results = (operands[it.position] if type(it) is _Given else _copied(it) for it in kept)
    return _related(tuple(results), edge_index, rewrite)


def _is_comparable(tensor: Tensor) -> bool:
    """Features on the edges are not, since comparing them would cost as much as the rewrite."""
    is_narrow = tensor.ndim < 2 or not tensor.is_floating_point()
    return is_narrow and not tensor.requires_grad and tensor.dtype is not torch.bfloat16


def _copied(result: Tensor | None) -> Tensor | None:
    return None if result is None else result.clone()


def _related(results: Any, edge_index: Any, rewrite: _Function) -> Any:
    new, old = _parts(results[0] if type(results) is tuple else results), _parts(edge_index)
    if new and old and new.tensors:
        share_memos(new.tensors[0], old.tensors[0], (rewrite, new.tensors[0].numel()))
    return results
