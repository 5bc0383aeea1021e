"""Running numbered cases, and tallying what they did."""

import faulthandler
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from stress.inputs import Draw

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


def run_cases(case: Case, seeds: Iterable[int], dtypes: Sequence[str], device: str) -> Tally:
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


def report_cases(case: Case, seeds: range, dtypes: Sequence[str], device: str) -> int:
    """Run the cases, print the tally, and return the exit status."""
    faulthandler.enable(sys.__stderr__)
    start = time.monotonic()
    tally = run_cases(case, seeds, dtypes, device)
    print(f"{tally}, in {time.monotonic() - start:.1f} s")
    return 1 if tally.failed_seeds else 0
