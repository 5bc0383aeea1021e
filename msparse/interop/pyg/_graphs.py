"""Index tensors as operators take them, prepared once for all layers and steps."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from msparse._base.imports import import_extra
from msparse._core.backends import kernels_of
from msparse._core.patterns.validation import checked_edges
from msparse._exchange.torch_tensors import array_of
from msparse.interop._switch import Tallies, Tally
from msparse.interop.torch._library import Tensor, is_traced, torch
from msparse.interop.torch._memory import remembered
from msparse.interop.torch._patterns import Indices, lent_indices

if TYPE_CHECKING:
    import torch_geometric as pyg
else:
    pyg = import_extra("torch_geometric", "pyg")

tallies: Tallies = defaultdict(Tally)
# In fewer rows, or fewer numbers in all, planning a new graph costs what our products would save.
LEAST_EDGES, LEAST_NUMBERS = 10_000, 200_000
_PLAIN = Tensor, torch.nn.Parameter


def is_small(edges: int, width: float = 16) -> bool:
    """Where the width of the messages is not yet known, they are taken to be narrow."""
    # Near the least number of edges, only wide messages repay the fixed cost of a plan.
    least_numbers = LEAST_NUMBERS * (10 if edges < 2 * LEAST_EDGES else 1)
    return edges < LEAST_EDGES or edges * width < least_numbers


def is_plain(tensor: object) -> bool:
    """Whether it is a dense tensor of PyTorch's own class, in memory that we can reach."""
    return (
        type(tensor) in _PLAIN
        and isinstance(tensor, Tensor)
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and (tensor.is_cpu or tensor.is_cuda)
    )


def as_index(index: Any, device: torch.device) -> Tensor | None:
    """A vector of positions on that device, or None if it is anything else."""
    index = index.as_tensor() if type(index) is pyg.Index else index
    if not (isinstance(index, Tensor) and is_plain(index) and index.ndim == 1):
        return None
    return index if index.dtype in (torch.int32, torch.int64) and index.device == device else None


def is_transformed() -> bool:
    """Whether PyTorch is in a mode that our operators do not support, or that should see PyG's."""
    return is_traced() or torch.autograd.forward_ad._current_level >= 0


def graph_of(targets: Tensor, sources: Tensor | None, shape: tuple[int, int]) -> Indices | None:
    """A matrix with an entry (target, source) for each edge, or None if one lies outside it.

    Without `sources`, each edge is its own.
    """
    ends = [targets] if sources is None else [targets, sources]
    return remembered((_graph, shape), ends, lambda: _graph(ends, shape))


# Tensors made in inference mode could not serve a later training step.
@torch.inference_mode(False)
def _graph(ends: list[Tensor], shape: tuple[int, int]) -> Indices | None:
    targets, *sources = (array_of(each, "an index") for each in ends)
    columns = sources[0] if sources else kernels_of(targets).xp.arange(len(targets))
    try:
        return lent_indices(checked_edges(targets, columns, shape), "edges")
    except (ValueError, IndexError):  # PyG has its own words for that
        return None
