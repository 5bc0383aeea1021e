"""PyG's layers, with the switch on for the length of each call.

PyG generates a `propagate` for each class from its `_type` comments. Ours start from the generic
one, which explainers need, and repeat those comments, as PyG skips a base class of the same name.
"""

from typing import Any

from msparse.interop.pyg._accelerate import patches
from msparse.interop.pyg._graphs import pyg
from msparse.interop.torch._library import torch


class _Switched:
    def __call__(self: Any, *arguments: object, **options: object) -> Any:
        if torch.compiler.is_compiling():
            return torch.nn.Module.__call__(self, *arguments, **options)
        patches().count_switches(1)
        try:
            return torch.nn.Module.__call__(self, *arguments, **options)
        finally:
            patches().count_switches(-1)


class GCNConv(_Switched, pyg.nn.GCNConv):  # type: ignore[misc]
    """PyG's `GCNConv`, as `accelerate` runs it."""

    # propagate_type: (x: Tensor, edge_weight: OptTensor)
    propagate = pyg.nn.MessagePassing.propagate


class SAGEConv(_Switched, pyg.nn.SAGEConv):  # type: ignore[misc]
    """PyG's `SAGEConv`, as `accelerate` runs it."""

    # propagate_type: (x: OptPairTensor)
    propagate = pyg.nn.MessagePassing.propagate


class GATConv(_Switched, pyg.nn.GATConv):  # type: ignore[misc]
    """PyG's `GATConv`, as `accelerate` runs it."""

    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    propagate = pyg.nn.MessagePassing.propagate
