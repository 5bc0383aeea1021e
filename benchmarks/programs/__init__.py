"""Whole programs, which `python -m benchmarks startup` times with and without cached kernels."""
