"""Draws a run: a dot for each case, a bar for each geometric mean."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from benchmarks.operations import OPERATIONS_ON
from benchmarks.results import Run, grouped, summarise

COLOURS = {"float32": "#0072b2", "float64": "#d55e00"}
ROW_HEIGHT = 0.72


def draw(run: Run, path: Path) -> None:
    operations = OPERATIONS_ON[run.device]
    cases = [case for case in run.cases if case.speedup is not None]
    keys = [key for key in operations if any(case.operation == key for case in cases)]
    dtypes = sorted({case.dtype for case in cases})
    figure = Figure(figsize=(9, 1.8 + 0.7 * len(keys)), layout="constrained")
    axes = figure.subplots()
    legend = {}

    for (key, dtype), group in grouped(cases, "operation", "dtype").items():
        height, colour = ROW_HEIGHT / len(dtypes), COLOURS[dtype]
        y = keys.index(key) - ROW_HEIGHT / 2 + height * (dtypes.index(dtype) + 0.5)
        mean = summarise(group).geometric_mean
        legend[dtype] = axes.barh(y, mean - 1, 0.9 * height, left=1, color=colour, alpha=0.35)
        axes.scatter([case.speedup for case in group], [y] * len(group), s=12, color=colour)
        margin = axes.get_yaxis_transform()
        axes.text(1.01, y, f"{mean:.2f}x", transform=margin, va="center", color=colour)
    for row, key in enumerate(keys):
        if target := operations[key].target:
            legend["target"] = axes.vlines(target, row - 0.44, row + 0.44, "black", "dashed")

    speedups = [1.0, *(case.speedup for case in cases)]
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log")
    axes.set_xlim(min(speedups) / 1.3, max(2, *speedups) * 1.3)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed over the fastest peer (dots: cases; bars: geometric means)")
    axes.set_yticks(range(len(keys)), [operations[key].title for key in keys])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    processor = f"{run.machine['Processor']}, {run.machine['Threads']} threads"
    axes.set_title(f"msparse against {', '.join(run.peers)}\n{run.machine.get('GPU', processor)}")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)
