"""What all benchmarks share: the command line, the timing loop, processes and tables."""
