"""Time msparse's public calls beside other libraries. `NAME --help` lists a benchmark's options."""
