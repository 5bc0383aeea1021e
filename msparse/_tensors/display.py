"""How tensors print."""

from typing import Any

import numpy as np

from msparse._arrays import Array
from msparse._core.backends import to_host
from msparse._devices import CPU


def describe(tensor: Any, **parts: Array) -> str:
    """A header line, then each part on its own. NumPy abbreviates the long ones."""
    name = type(tensor).__name__
    header = f"{name}(shape={tensor.shape}, dtype={tensor.dtype}"
    header += "" if tensor.device is CPU else f", device='{tensor.device}'"
    lines = [header + (", requires_grad=True" if tensor.requires_grad else "")]
    for label, array in parts.items():
        prefix = " " * (len(name) + 1) + f"{label}="
        lines.append(prefix + np.array2string(to_host(array), separator=", ", prefix=prefix))
    return ",\n".join(lines) + ")"
