"""`pytest --ptx` inspects the machine code of every kernel that the simulated tests compile."""
