"""The benchmark of grouped GEMM: `python -m benchmarks.gemm`."""
