"""Each operation, once: its checks and its calls to the kernels of the operands' device."""
