"""Grouped batched GEMM, with the conventions of BLAS."""

from msparse._dense.products.blas import GroupedGemm, gemm_grouped_batched

__all__ = ["GroupedGemm", "gemm_grouped_batched"]
