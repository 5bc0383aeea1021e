"""Dense products: one at a time, grouped, and in the form of BLAS."""

from msparse._dense.products.grouped import bmm, grouped_mm, segment_mm
from msparse._dense.products.single import matmul, mm, mv
