"""What turns a kernel's source into machine code, and runs it on threads.

This is the only folder that may import llvmlite or Numba's internals, which change without notice.
"""
