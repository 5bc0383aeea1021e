"""From a Python function to a launch: compiling, caching, and the intrinsics that Numba lacks."""
