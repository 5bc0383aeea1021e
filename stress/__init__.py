"""Long runs that try to break msparse. `NAME --help` lists the options of a check."""
