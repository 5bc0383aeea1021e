"""How tensors print, as text and in notebooks."""

import html
import math

import numpy as np

from msparse._base.arrays import Array
from msparse._base.devices import CPU
from msparse._core.backends import device_of, kernels_of, to_host, working_on
from msparse._core.handles import SparseTensor, Tensor
from msparse._core.patterns.pattern import CSRPattern

_MAX_PREVIEW = 10_000  # numbers that a notebook's summary may read to show the contents


def describe(tensor: Tensor | SparseTensor, **parts: Array) -> str:
    """A header line, then each part on its own. NumPy abbreviates the long ones."""
    name = type(tensor).__name__
    header = f"{name}(shape={tensor.shape}, dtype={tensor.dtype}"
    header += "" if tensor.device is CPU else f", device='{tensor.device}'"
    lines = [header + (", requires_grad=True" if tensor.requires_grad else "")]
    for label, array in parts.items():
        prefix = " " * (len(name) + 1) + f"{label}="
        lines.append(prefix + _text(array, prefix))
    return ",\n".join(lines) + ")"


def _text(array: Array, prefix: str = "") -> str:
    """NumPy's text for an array, of which only the edges that will show leave its device."""
    options = np.get_printoptions()
    threshold, edge = options["threshold"], options["edgeitems"]
    if array.size > threshold and (device := device_of(array)) is not CPU:
        threshold, xp = 0, kernels_of(array).xp
        with working_on(device):
            for axis, extent in enumerate(array.shape):
                if extent > 2 * edge:  # one more is kept, for NumPy to replace with dots
                    kept = [*range(edge + 1), *range(extent - edge, extent)]
                    array = array[(slice(None),) * axis + (xp.asarray(kept),)]
    return np.array2string(to_host(array), separator=", ", prefix=prefix, threshold=threshold)


def dense_html(tensor: Tensor) -> str:
    options = np.get_printoptions()
    shown = tensor.size
    if shown > options["threshold"]:
        shown = math.prod(min(extent, 2 * options["edgeitems"]) for extent in tensor.shape)
    contents = _text(tensor._array) if shown <= _MAX_PREVIEW else ""
    return _summary(tensor, {"size": _in_units(tensor.nbytes)}, contents)


def sparse_html(tensor: SparseTensor) -> str:
    pattern = tensor._pattern
    if isinstance(pattern, CSRPattern):
        arrays = [tensor._values._array, pattern.csr.indptr, pattern.csr.indices]
    else:
        arrays = [tensor._values._array, *pattern.coordinates()]
    facts = {
        "stored": f"{pattern.nnz:,}",
        "density": f"{100 * tensor.size / max(tensor.numel(), 1):.3g}%",
        "size": _in_units(sum(array.nbytes for array in arrays)),
    }
    # The public index arrays that repr shows may be copies, and a batch has pointers of its own.
    numbers = sum(array.size for array in arrays)
    if isinstance(pattern, CSRPattern):
        numbers += math.prod(pattern.sparse_shape[:-2])
    return _summary(tensor, facts, repr(tensor) if numbers <= _MAX_PREVIEW else "")


def _summary(tensor: Tensor | SparseTensor, facts: dict[str, str], contents: str) -> str:
    columns = {"shape": tensor.shape, "dtype": tensor.dtype, "device": tensor.device, **facts}
    if tensor.requires_grad:
        columns["requires_grad"] = True
    names = "".join(f"<th>{name}</th>" for name in columns)
    cells = "".join(f"<td>{html.escape(str(fact))}</td>" for fact in columns.values())
    table = f"<tr><th></th>{names}</tr><tr><th>{type(tensor).__name__}</th>{cells}</tr>"
    return f"<table>{table}</table>" + (contents and f"<pre>{html.escape(contents)}</pre>")


def _in_units(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
