"""Subscripts, single elements and diagonals."""
