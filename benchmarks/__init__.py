"""Times msparse's public calls beside other sparse libraries: `python -m benchmarks --help`."""

import os

# Steady speed is that of compiled kernels. What times a first run sets this back to its default.
os.environ.setdefault("MSPARSE_DEFER", "0")
