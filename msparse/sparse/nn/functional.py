"""Activations of stored values. Duplicates are added up first, and absent entries stay absent."""

from msparse.sparse._activations import leaky_relu, relu, relu6, softmax

__all__ = ["leaky_relu", "relu", "relu6", "softmax"]
