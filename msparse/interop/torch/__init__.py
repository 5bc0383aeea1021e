"""msparse's products on torch tensors, inside PyTorch's autograd."""

from msparse.interop.torch._products import sddmm, segment_mm, spmm

__all__ = ["sddmm", "segment_mm", "spmm"]
