"""What turns a kernel's source into machine code, and runs it on threads.

Only a `compiler` folder may import llvmlite or Numba's internals, which change without notice.
"""
