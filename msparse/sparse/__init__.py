"""Paddle's sparse interface."""

from msparse.sparse._creation import sparse_coo_tensor, sparse_csr_tensor
from msparse.sparse._products import matmul

__all__ = ["matmul", "sparse_coo_tensor", "sparse_csr_tensor"]
