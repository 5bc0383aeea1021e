"""Unchanged SciPy code, with and without `msparse.interop.scipy.accelerate()`."""
