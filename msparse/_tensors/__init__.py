"""The public tensor classes: handles whose methods call the primitives."""
