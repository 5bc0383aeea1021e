"""The timer and the libraries' adapters for `--device cuda`. Only workers import these modules.

An adapter exports a dense result as a CuPy array, which is checked where it lies.
"""

DEVICE = "cuda"
