"""Dense products: one at a time, grouped, and in the form of BLAS."""
