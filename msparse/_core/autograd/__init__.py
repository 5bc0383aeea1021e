"""The gradient engine. It knows dense tensors, and no particular operation."""
