"""Adding slices at an index."""

from typing import Any

from msparse._base.arrays import Array
from msparse._base.dtypes import int64
from msparse._base.shapes import as_axis
from msparse._core.autograd.backward import Rows, add_rows
from msparse._core.autograd.graph import gradient_rule, is_recording, record, unchanged
from msparse._core.autograd.views import deliver
from msparse._core.backends import kernels_of
from msparse._core.construction import as_input
from msparse._core.handles import Tensor, wrap
from msparse._core.operands import as_dense
from msparse._core.scoping import scoped
from msparse._dense.pointwise.promotion import as_factor
from msparse._dense.shapes.subscripts import as_positions, require_in_range


@scoped
def index_add(
    input: Any, dim: int, index: Any, source: Any, *, alpha: Any = 1, out: "Tensor | None" = None
) -> "Tensor":
    """`input`, with `alpha` times slice `k` of `source` added to slice `index[k]`, along `dim`.

    Repeated indices add up in a fixed order, on every device.
    """
    input = as_input(input)
    source = as_dense(source, "source", input.device, input.dtype)
    axis, index = as_axis(dim, input.ndim or 1), as_positions(index, input._array)
    if index.ndim > 1:
        raise ValueError(f"index must have one axis, not shape {index.shape}")
    shape = input.shape or (1,)
    if (source.shape or (1,)) != (wanted := (*shape[:axis], index.size, *shape[axis + 1 :])):
        raise ValueError(f"source must have shape {wanted}, not {source.shape}")
    if source.dtype != input.dtype:
        raise TypeError(f"source must have dtype {input.dtype}, not {source.dtype}")
    require_in_range(index, 0, shape[axis])
    if (alpha := as_factor(alpha, "alpha")) != 1:
        source = source * alpha
        if source.dtype != input.dtype:
            raise TypeError(f"alpha={alpha} cannot scale {input.dtype} tensors")

    sums, index = kernels_of(index).cast(input._array, input.dtype), index.reshape(-1).astype(int64)
    addends = source._array.reshape(wanted).swapaxes(0, axis)
    add_rows(sums.reshape(shape).swapaxes(0, axis), Rows(index, addends))
    result = wrap(sums)
    if is_recording(input, source):
        record(result, (input, unchanged), (source, _at_index, index, axis))
    return deliver(result, out)


@gradient_rule
def _at_index(gradient: Array, index: Array, axis: int) -> Array:
    return gradient.reshape(gradient.shape or (1,)).take(index, axis)
