"""SciPy's own sparse classes, with their products on msparse's CPU kernels."""

from msparse.interop.scipy._classes import accelerate, csc_array, csc_matrix, csr_array, csr_matrix

__all__ = ["accelerate", "csc_array", "csc_matrix", "csr_array", "csr_matrix"]
