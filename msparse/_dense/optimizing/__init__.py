"""The optimizers' arithmetic, and their running sums."""
