"""PyTorch Geometric's layers on msparse's kernels: all of them by a switch, or three by import."""

from msparse.interop.pyg._accelerate import accelerate
from msparse.interop.pyg._layers import GATConv, GCNConv, SAGEConv

__all__ = ["GATConv", "GCNConv", "SAGEConv", "accelerate"]
