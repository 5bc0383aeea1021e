"""Optional libraries, which are imported on first use."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """`module`, or an ImportError that names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'this needs the extra "{extra}": pip install ".[{extra}]" in the checkout of msparse '
            f"({error})"
        ) from error
