"""Join the results of partial runs into one report and chart. A later folder's cases win."""

import argparse
from pathlib import Path

from benchmarks import report
from benchmarks.results import load_run, merged


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.merge", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="of earlier runs")
    parser.add_argument("--output", type=Path, metavar="DIR", required=True, help="where to write")
    options = parser.parse_args(arguments)
    try:
        run = merged([load_run(folder / "results.json") for folder in options.folders])
    except (OSError, ValueError) as error:
        parser.error(str(error))
    report.write(run, options.output)
    print(report.digest(run, options.output))


if __name__ == "__main__":
    main()
