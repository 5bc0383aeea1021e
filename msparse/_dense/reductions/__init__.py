"""Reductions, sorting and scans of dense tensors."""
