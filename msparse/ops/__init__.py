"""MindSpore's functional interface."""

from msparse._dense.creation import ones_like, zeros_like

__all__ = ["ones_like", "zeros_like"]
