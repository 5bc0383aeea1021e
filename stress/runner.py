"""Running numbered cases from the command line, and tallying what they did."""

import argparse
import faulthandler
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from stress.inputs import Draw
from stress.promotion import DTYPES

Case = Callable[[Draw], None]
_SECONDS_BETWEEN_REPORTS = 10


@dataclass
class Tally:
    cases: int = 0
    steps: Counter[str] = field(default_factory=Counter)
    failed_seeds: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{count:>12,}  {name}" for name, count in sorted(self.steps.items())]
        totals = f"{self.cases:,} cases, {self.steps.total():,} steps"
        return "\n".join([*lines, f"{totals}, {len(self.failed_seeds):,} failures"])


def run(case: Case, seeds: Iterable[int], dtypes: Sequence[str], device: str) -> Tally:
    """Run every seed. An exception or a warning fails its case, which is printed with its steps."""
    tally, reported_at = Tally(), time.monotonic()
    with warnings.catch_warnings(action="error"):
        for seed in seeds:
            draw = Draw(seed, dtypes, device)
            try:
                case(draw)
            except Exception:
                tally.failed_seeds.append(seed)
                print(f"FAILED seed {seed}\n{draw.story()}\n{traceback.format_exc()}", flush=True)
            tally.cases += 1
            tally.steps.update(draw.steps)
            if time.monotonic() > reported_at + _SECONDS_BETWEEN_REPORTS:
                reported_at = time.monotonic()
                print(f"at seed {seed}: {len(tally.failed_seeds)} failures", file=sys.stderr)
    return tally


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--count", type=_natural, default=1000, help="how many cases to run")
    add("--first-seed", type=_natural, default=0, help="each further case takes the next seed")
    add("--device", default="cpu", help="where the tensors are")
    add(
        "--dtypes",
        nargs="+",
        choices=DTYPES,
        default=list(DTYPES),
        metavar="DTYPE",
        help="of the values, by default all; a seed gives the same case only with the same list",
    )
    return parser


def run_command(case: Case, options: argparse.Namespace) -> int:
    """Print the tally, and return the exit status."""
    faulthandler.enable(sys.__stderr__)
    seeds, start = range(options.first_seed, options.first_seed + options.count), time.monotonic()
    tally = run(case, seeds, options.dtypes, options.device)
    print(f"{tally}, in {time.monotonic() - start:.1f} s")
    return 1 if tally.failed_seeds else 0


def _natural(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"must not be negative, got {text}")
    return int(text)
