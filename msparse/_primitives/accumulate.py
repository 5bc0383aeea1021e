"""Adding a sparse tensor to a dense one in place, as a training step does with a gradient."""

from typing import Any

from msparse import _dtypes
from msparse._core.backends import require_device
from msparse._core.graph import record, unchanged
from msparse._core.handles import Dense, Sparse, wrap
from msparse._core.views import before_write, note_write, overwrite, prepare_write
from msparse._primitives import formats, pointwise
from msparse._primitives.densify import at_entries


def add_into(target: Dense, sparse: Sparse, alpha: Any = 1) -> None:
    """`target += alpha * sparse`, which touches only the positions that `sparse` stores."""
    array = target._array
    require_device(array, sparse._pattern.device, "the dense operand")
    if array.shape != sparse._pattern.shape:
        raise ValueError(
            f"cannot add shape {sparse._pattern.shape} to shape {array.shape} in place"
        )
    sparse = formats.coalesced(sparse) if alpha == 1 else pointwise.scaled(sparse, alpha)
    values = sparse._values
    if not _dtypes.can_cast(values._array.dtype, array.dtype):
        raise TypeError(f"cannot add {values._array.dtype} to {array.dtype} in place")
    is_recorded = prepare_write(target, values)
    before = before_write(target) if is_recorded else target
    positions = tuple(sparse._pattern.coordinates())
    sums = formats.in_dtype(array[positions] + values._array, array.dtype)
    before._array[positions] = sums
    if is_recorded:
        edges = (before, unchanged), (values, at_entries, sparse._pattern)
        overwrite(target, record(wrap(before._array), *edges))
    else:
        note_write(target)
