"""Paddle's neural network functions for sparse tensors."""

from msparse.sparse.nn import functional

__all__ = ["functional"]
