"""How tensors print."""

import numpy as np

from msparse._arrays import Array, DType, Shape
from msparse._core.backends import to_host
from msparse._devices import CPU, Device


def describe(name: str, shape: Shape, dtype: DType, device: Device, **parts: Array) -> str:
    """A header line, then each part on its own. NumPy abbreviates the long ones."""
    lines = [
        f"{name}(shape={shape}, dtype={dtype}" + ("" if device == CPU else f", device='{device}'")
    ]
    for label, array in parts.items():
        prefix = " " * (len(name) + 1) + f"{label}="
        lines.append(prefix + np.array2string(to_host(array), separator=", ", prefix=prefix))
    return ",\n".join(lines) + ")"
