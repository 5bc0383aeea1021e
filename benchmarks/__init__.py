"""Times msparse's public calls beside other sparse libraries: `python -m benchmarks --help`."""
