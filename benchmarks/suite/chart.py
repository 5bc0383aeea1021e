"""Draws a run's main operations: a dot for each case, a bar for each geometric mean."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.suite.results import Run, grouped, summarise

HEADLINES = {
    "mm": "A @ B, 16 to 128 columns",
    "mm-wide": "A @ B, 200 columns and more",
    "mm-odd": "A @ B, odd widths",
    "mm-optimized": "A @ B, optimised",
    "mv": "A @ x",
    "mv-optimized": "A @ x, optimised",
    "mv-transposed": "A.T @ x, transposes stored",
    "mm-transposed": "A.T @ B, transposes stored",
    "vector-matrix": "x @ A, no transpose stored",
    "spgemm": "sparse @ sparse",
    "spgemm-repeated": "sparse @ sparse, new values",
}
PEER_NAMES = {
    "mkl": "MKL",
    "aocl": "AOCL",
    "graphblas": "GraphBLAS",
    "torch": "PyTorch",
    "scipy": "SciPy",
    "cupy": "CuPy",
}
COLOURS = {"float32": "#0072b2", "float64": "#d55e00"}
ROW_HEIGHT = 0.8
TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50]


def draw(run: Run, path: Path) -> None:
    cases = [c for c in run.cases if c.speedup is not None and c.operation in HEADLINES]
    keys = [key for key in HEADLINES if any(case.operation == key for case in cases)]
    dtypes = sorted({case.dtype for case in cases})
    figure = Figure(figsize=(7.5, 1.4 + 0.4 * len(keys)), layout="constrained")
    axes = figure.subplots()
    legend = {}

    for (key, dtype), group in grouped(cases, "operation", "dtype").items():
        height, colour = ROW_HEIGHT / len(dtypes), COLOURS[dtype]
        y = keys.index(key) - ROW_HEIGHT / 2 + height * (dtypes.index(dtype) + 0.5)
        mean = summarise(group).geometric_mean
        legend[dtype] = axes.barh(y, mean - 1, 0.9 * height, left=1, color=colour, alpha=0.35)
        speedups = [case.speedup for case in group]
        axes.scatter(speedups, [y] * len(group), s=8, color=colour, linewidths=0)
        margin = axes.get_yaxis_transform()
        axes.text(1.01, y, f"{mean:.2f}x", transform=margin, va="center", color=colour, size=9)

    speedups = [1.0, *(case.speedup for case in cases)]
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(min(speedups) / 1.15, max(2, *speedups) * 1.1)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.set_yticks(range(len(keys)), [HEADLINES[key] for key in keys])
    axes.set_ylim(max(len(keys), 1) - 0.5, -0.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    processor = f"{run.processor}, {run.machine['Threads']} threads"
    note = f"Bars: geometric means. Dots: cases. {run.machine.get('GPU', processor)}."
    peers = ", ".join(PEER_NAMES.get(peer, peer) for peer in run.peers)
    figure.suptitle(f"Speed of msparse over the fastest of {peers}", weight="bold", size=11)
    figure.supxlabel(note, size=8.5, color="0.35")
    placement = {"loc": "lower center", "bbox_to_anchor": (0.5, 0.99), "ncols": 2}
    axes.legend(legend.values(), legend, frameon=False, fontsize=9, borderpad=0, **placement)
    figure.savefig(path, dpi=130)
