"""New dense tensors."""

from msparse._dense.creation.filled import as_tensor, from_numpy, ones, ones_like, zeros, zeros_like

__all__ = ["as_tensor", "from_numpy", "ones", "ones_like", "zeros", "zeros_like"]
