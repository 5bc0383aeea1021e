"""Drawing a pattern with Matplotlib, which is imported on first use."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from msparse._base.arrays import Array
from msparse._base.imports import import_extra
from msparse._core.backends import to_host, working_on
from msparse._core.patterns.pattern import CSRPattern, Pattern

_BLOCKS = 256  # along an axis; fewer than a default figure has pixels, so that none is dropped
_MAX_ELONGATION = 8  # a longer matrix is stretched, since square cells would make it a sliver
_RUN = 1 << 18  # entries counted at a time, so that the temporaries stay in the cache
_Blocks = Callable[[int, int], Array]  # the flat block number of each entry from start to stop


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


def _matplotlib(module: str) -> ModuleType:
    return import_extra(f"matplotlib.{module}", "plot")


def matrix_shape(pattern: Pattern) -> tuple[int, int]:
    """The last two sparse axes; or the only one, by the next axis or as a column."""
    if pattern.sparse_ndim == 1:
        return pattern.shape[0], (*pattern.entry_shape, 1)[0]
    return pattern.sparse_shape[-2], pattern.sparse_shape[-1]


def block_densities(pattern: Pattern, most: int) -> Array:
    """A host array of the entries per cell in up to `most` by `most` blocks, over the batch."""
    rows, columns = matrix_shape(pattern)
    if not (pattern.nnz and columns):
        return np.zeros((1, 1))
    heights = _cut(rows, most)
    widths = [1] if pattern.sparse_ndim == 1 else _cut(columns, most)  # an entry fills its row
    with working_on(pattern.device):
        xp = pattern.kernels.xp
        blocks = _blocks_of(pattern, heights, widths)
        counts = xp.zeros(len(heights) * len(widths), np.int64)
        for start in range(0, pattern.nnz, _RUN):
            stop = min(start + _RUN, pattern.nnz)
            counts += xp.bincount(blocks(start, stop), minlength=len(counts))
    matrices = math.prod(map(float, pattern.sparse_shape[:-2]))
    cells = matrices * np.outer(np.array(heights, float), np.array(widths, float))
    return to_host(counts).reshape(cells.shape) / cells


def _cut(extent: int, most: int) -> list[int]:
    """The lengths of at most `most` pieces, all equal but for a shorter last one."""
    length = -(-extent // most)
    return [min(length, extent - start) for start in range(0, extent, length)]


def _blocks_of(pattern: Pattern, heights: list[int], widths: list[int]) -> _Blocks:
    xp, height, width = pattern.kernels.xp, heights[0], widths[0]
    if isinstance(pattern, CSRPattern):  # its coordinates() would expand every row at once
        csr = pattern.csr
        band_starts = csr.indptr[:-1].reshape(-1, sum(heights))[:, ::height].ravel()
        first_blocks = xp.arange(len(band_starts)) % len(heights) * len(widths)

        def of_compressed(start: int, stop: int) -> Array:
            entries = xp.arange(start, stop, dtype=band_starts.dtype)
            first = int(xp.searchsorted(band_starts, entries[:1], side="right")[0])
            last = int(xp.searchsorted(band_starts, entries[-1:], side="right")[0])
            bands = xp.searchsorted(band_starts[first:last], entries, side="right")
            return first_blocks[first - 1 : last][bands] + csr.indices[start:stop] // width

        return of_compressed
    if pattern.sparse_ndim == 1:
        (rows,) = pattern.coordinates()
        return lambda start, stop: rows[start:stop] // height
    *_, rows, columns = pattern.coordinates()
    return lambda start, stop: (
        rows[start:stop] // height * len(widths) + columns[start:stop] // width
    )
