"""Giving back the memory that only makes later calls faster."""

from msparse import kernels_cpu
from msparse._base import cuda_loader
from msparse._base.plans import drop_all_plans


def empty_cache() -> None:
    """Free the plans cached for every sparse tensor, and the memory kept for future results.

    That includes CuPy's pool on the current GPU. No result changes, and the layouts that
    `optimize()` made stay.

    Examples:
        >>> import msparse as ms
        >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
        >>> before = A.T.values.tolist()  # plans the transpose
        >>> ms.empty_cache()
        >>> A.T.values.tolist() == before  # plans it again
        True
    """
    drop_all_plans()
    kernels_cpu.release_memory()
    if cuda_loader.backend is not None:
        cuda_loader.backend.release_memory()
