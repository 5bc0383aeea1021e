"""Join partial runs of `products` into one report and chart. A later folder's cases win."""

from pathlib import Path

from benchmarks.harness.command import UsageError
from benchmarks.suite import report
from benchmarks.suite.results import Run, merged


def run(folders: list[Path], *, output: Path) -> None:
    try:
        results = merged([Run.load(folder / "results.json") for folder in folders])
    except (OSError, ValueError) as error:
        raise UsageError(error) from None
    report.write(results, output)
    print(report.digest(results, output))
