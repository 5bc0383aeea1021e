"""Matrix Market files. SciPy converts between their numbers and text."""
