"""MindSpore's functional interface."""

from msparse._dense.creation import ones_like, zeros_like
from msparse.ops._arithmetic import coo_add, csr_add, csr_div, csr_gather, csr_mul, row_tensor_add

__all__ = [
    "coo_add",
    "csr_add",
    "csr_div",
    "csr_gather",
    "csr_mul",
    "ones_like",
    "row_tensor_add",
    "zeros_like",
]
