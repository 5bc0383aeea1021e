"""SIMD loads and stores stay inside their arrays. An overrun kills the process that makes it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect and fork")
def test_vector_kernels_stop_short_of_guard_pages():
    command = [sys.executable, "-m", "stress", "guard_pages", "--quick"]
    root = Path(__file__).parents[2]
    run = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    assert re.findall(r"(\w+): an overrun is fatal, and [1-9]", run.stdout) == ["start", "end"]
