"""One switch that runs the work of SciPy's own sparse classes on msparse's CPU kernels."""

from msparse._base.imports import scipy as _scipy
from msparse.interop.scipy._accelerate import accelerate

__all__ = ["accelerate", "csc_array", "csc_matrix", "csr_array", "csr_matrix"]

# Stored pickles name these.
csr_array, csc_array = _scipy.sparse.csr_array, _scipy.sparse.csc_array
csr_matrix, csc_matrix = _scipy.sparse.csr_matrix, _scipy.sparse.csc_matrix
