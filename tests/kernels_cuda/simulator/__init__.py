"""Two simulated GPUs, on which `pytest --device cuda --simulate` runs the unchanged kernels."""
