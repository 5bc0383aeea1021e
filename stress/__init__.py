"""Long runs that try to break msparse through its public calls."""

import os

os.environ.setdefault("MSPARSE_DEFER", "0")  # these check the kernels, not their stand-ins
