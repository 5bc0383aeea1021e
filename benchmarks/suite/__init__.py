"""What `products` and `gemm` share: a process for each library, checks and a written report."""
