"""How a kernel's window moves over a grid, from the arguments that users give."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from msparse._base.arrays import Shape
from msparse._base.shapes import as_integer

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = PerAxis | Sequence[Sequence[int]] | str
MOST_CELLS = 1 << 62


class Axis(NamedTuple):
    """Output `o` meets the inputs at `o * stride - before + tap * dilation`, for `size` taps."""

    size: int
    stride: int
    before: int
    dilation: int
    inputs: int
    outputs: int


Window: TypeAlias = tuple[Axis, ...]


def per_axis(given: PerAxis, name: str, ndim: int, least: int = 1) -> Shape:
    listed = given if isinstance(given, list | tuple) else [given] * ndim
    numbers = tuple(as_integer(each, name) for each in listed)
    if len(numbers) != ndim or not least <= min(numbers) <= max(numbers) < 1 << 31:
        raise ValueError(
            f"{name} must be one integer or {ndim}, from {least} to 2**31 - 1, not {given}"
        )
    return numbers


def centred(grid: Shape, sizes: Shape, dilation: PerAxis) -> Window:
    """The window of a submanifold convolution, whose middle tap meets the output's own place."""
    dilations = per_axis(dilation, "dilation", len(grid))
    axes = zip(grid, sizes, dilations, strict=True)
    return tuple(Axis(size, 1, size // 2 * gap, gap, extent, extent) for extent, size, gap in axes)


def sliding(
    grid: Shape,
    sizes: Shape,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    rounds_up: bool = False,
) -> Window:
    strides = per_axis(stride, "stride", len(grid))
    dilations = per_axis(dilation, "dilation", len(grid))
    reaches = [(size - 1) * gap + 1 for size, gap in zip(sizes, dilations, strict=True)]
    margins, window = _margins(padding, grid, reaches, strides), []
    for at, (extent, step, (before, after)) in enumerate(zip(grid, strides, margins, strict=True)):
        room = extent + before + after - reaches[at]
        outputs = (room + (step - 1) * rounds_up) // step + 1
        if rounds_up and (outputs - 1) * step >= extent + before:
            outputs -= 1  # as in PyTorch, the last window does not start in the padding
        if outputs < 1:
            raise ValueError(
                f"the kernel spans {reaches[at]} along axis {at + 1}, where x has only "
                f"{extent + before + after} with its padding"
            )
        window.append(Axis(sizes[at], step, before, dilations[at], extent, outputs))
    return tuple(window)


def _margins(padding: Any, grid: Shape, reaches: list[int], strides: Shape) -> list[Shape]:
    """The padding before and after each axis, from any of Paddle's spellings."""
    ndim = len(grid)
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise ValueError(f'padding must be numbers, "SAME" or "VALID", not {padding!r}')
        axes = zip(grid, reaches, strides, strict=True)
        totals = [
            max((extent - 1) // step * step + reach - extent, 0) for extent, reach, step in axes
        ]
        return [(it // 2, it - it // 2) if padding.upper() == "SAME" else (0, 0) for it in totals]
    if isinstance(padding, list | tuple) and any(isinstance(it, list | tuple) for it in padding):
        pairs = [per_axis(pair, "padding", 2, least=0) for pair in padding]
        if len(pairs) != ndim + 2 or any(pairs[0] + pairs[-1]):
            raise ValueError(
                f"padding in pairs must have {ndim + 2}, with zeros for the batch and the channels"
            )
        return pairs[1:-1]
    if isinstance(padding, list | tuple) and len(padding) == 2 * ndim:
        ends = per_axis(padding, "padding", 2 * ndim, least=0)
        return [ends[at : at + 2] for at in range(0, 2 * ndim, 2)]
    return [(each, each) for each in per_axis(padding, "padding", ndim, least=0)]


def require_countable(batch: int, window: Window) -> None:
    if batch * math.prod(max(axis.inputs, axis.outputs) for axis in window) > MOST_CELLS:
        raise ValueError("the grids of x and of the result may have at most 2**62 cells in a batch")
