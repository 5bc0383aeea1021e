"""Timing in a new process, so that neither side of a comparison meets the other's threads."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def run_apart(module: str, function: str, *arguments: Any) -> Any:
    """The result of a function in `benchmarks`, which must be something that JSON can hold."""
    call = f"print(json.dumps({module}.{function}(*{arguments!r})))"
    command = [sys.executable, "-c", f"import json; from benchmarks import {module}; {call}"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))
