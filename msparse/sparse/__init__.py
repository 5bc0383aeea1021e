"""Paddle's sparse interface."""

from msparse.sparse._arithmetic import add, divide, is_same_shape, mask_as, multiply, subtract
from msparse.sparse._creation import sparse_coo_tensor, sparse_csr_tensor
from msparse.sparse._products import matmul

__all__ = [
    "add",
    "divide",
    "is_same_shape",
    "mask_as",
    "matmul",
    "multiply",
    "sparse_coo_tensor",
    "sparse_csr_tensor",
    "subtract",
]
