"""Timing in a new process, so that neither side of a comparison meets the other's threads."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def run_apart(module: str, function: str, *arguments: Any) -> Any:
    """The result of a function in `benchmarks`, which must be something that JSON can hold."""
    call = f"print(json.dumps({function}(*{arguments!r})))"
    imports = f"import json; from benchmarks.{module} import {function}"
    command = [sys.executable, "-c", f"{imports}; {call}"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))
