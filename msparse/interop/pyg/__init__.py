"""PyTorch Geometric's layers on msparse's kernels. Only the import changes."""

from msparse.interop.pyg._layers import GATConv, GCNConv, SAGEConv

__all__ = ["GATConv", "GCNConv", "SAGEConv"]
