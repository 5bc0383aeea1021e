"""Drawing a pattern with Matplotlib, which is imported on first use."""

from typing import Any

import numpy as np

from msparse._core.pattern import Pattern
from msparse._extras import import_extra
from msparse._primitives.density import block_densities, matrix_shape

_BLOCKS = 256  # along an axis; fewer than a default figure has pixels, so that none is dropped
_MAX_ELONGATION = 8  # beyond which square cells would leave only a sliver


def draw(pattern: Pattern, ax: Any) -> Any:
    is_new = ax is None
    if is_new:
        _, ax = _matplotlib("pyplot").subplots(layout="constrained")
    elif not isinstance(ax, _matplotlib("axes").Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")

    densities = np.ma.masked_equal(block_densities(pattern, _BLOCKS), 0)
    lowest, highest = (densities.min(), densities.max()) if densities.count() else (1, 1)
    rows, columns = (max(extent, 1) for extent in matrix_shape(pattern))
    image = ax.imshow(
        densities,
        norm=_matplotlib("colors").LogNorm(min(lowest, highest / 10), highest),
        origin="upper",
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
        aspect="equal" if max(rows / columns, columns / rows) <= _MAX_ELONGATION else "auto",
        interpolation="nearest",
    )
    ax.set_title(f"shape {pattern.shape}, {pattern.nnz:,} stored", fontsize="medium")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(_matplotlib("ticker").MaxNLocator(5, integer=True, min_n_ticks=1))
    if is_new:
        ax.figure.colorbar(image, ax=ax, label="stored entries per cell")
    return ax


def _matplotlib(module: str) -> Any:
    return import_extra(f"matplotlib.{module}", "plot")
