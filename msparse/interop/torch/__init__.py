"""msparse's products on torch tensors, as operators that PyTorch differentiates and compiles."""

from msparse.interop.torch._convolution import SparseConv3d, SubmConv3d
from msparse.interop.torch._grouped import grouped_mm, segment_mm
from msparse.interop.torch._linear import SparseLinear
from msparse.interop.torch._products import edge_softmax, sddmm, spmm

__all__ = [
    "SparseConv3d",
    "SparseLinear",
    "SubmConv3d",
    "edge_softmax",
    "grouped_mm",
    "sddmm",
    "segment_mm",
    "spmm",
]
