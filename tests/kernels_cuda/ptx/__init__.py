"""`pytest --ptx` compiles and assembles, without a GPU, what the simulated tests launch."""
