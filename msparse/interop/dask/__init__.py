"""Sparse matrices whose row blocks stay on the workers of a `dask.distributed` cluster."""

from msparse.interop.dask._matrix import DistributedMatrix, distribute

__all__ = ["DistributedMatrix", "distribute"]
