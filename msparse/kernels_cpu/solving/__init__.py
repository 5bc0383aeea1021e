"""What solvers need beside mv: work on vectors, triangular sweeps, and incomplete factors."""
