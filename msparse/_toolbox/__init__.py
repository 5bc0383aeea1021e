"""Sparse operations that are composed of primitives and of dense operations on the values."""
