"""The public tensor classes: handles whose methods call `_dense` and `_sparse`."""
