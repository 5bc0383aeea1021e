"""What was measured, and the figures derived from it."""

import json
import math
import re
import statistics
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.libraries import SUBJECT

# cuSPARSE calls a workspace that it cannot have "insufficient resources".
OUT_OF_MEMORY = re.compile("OutOfMemoryError|ALLOC_FAILED|insufficient.resources", re.IGNORECASE)


@dataclass
class Timing:
    """One way in which one library does a case."""

    library: str
    call: str
    rounds: list[float] = field(default_factory=list)  # median seconds in each round

    @property
    def seconds(self) -> float:
        return statistics.median_low(self.rounds)


@dataclass
class Case:
    operation: str
    matrix: str
    dtype: str
    columns: int | None = None
    mv_bytes: int = 0  # CSR with int32 indices, plus both vectors
    bandwidth: float | None = None  # of memory, in bytes a second, for mv beyond the cache
    timings: list[Timing] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    set_up_seconds: float = 0.0  # msparse on a fresh tensor, kernels compiled
    first_calls_seconds: list[float] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.matrix if self.columns is None else f"{self.matrix}, {self.columns} columns"

    @property
    def has_fault(self) -> bool:
        """Whether anything failed, other than a peer for want of GPU memory."""
        return any(
            failure.startswith(SUBJECT) or not OUT_OF_MEMORY.search(failure)
            for failure in self.failures
        )

    def best(self, *libraries: str) -> Timing | None:
        timings = (timing for timing in self.timings if timing.library in libraries)
        return min(timings, key=lambda timing: timing.seconds, default=None)

    @property
    def subject(self) -> Timing | None:
        return self.best(SUBJECT)

    @property
    def fastest_peer(self) -> Timing | None:
        return self.best(*{timing.library for timing in self.timings} - {SUBJECT})

    @property
    def speedup(self) -> float | None:
        if self.subject is None or self.fastest_peer is None:
            return None
        return self.fastest_peer.seconds / self.subject.seconds

    @property
    def planning_seconds(self) -> float:
        """What a fresh tensor's set-up and first calls cost beyond as many later calls."""
        later_calls = len(self.first_calls_seconds) * self.subject.seconds
        return self.set_up_seconds + max(0.0, sum(self.first_calls_seconds) - later_calls)


@dataclass
class Run:
    machine: dict[str, str]
    peers: list[str]
    device: str = "cpu"
    cases: list[Case] = field(default_factory=list)
    first_calls: dict[str, dict[str, float]] = field(default_factory=dict)  # operation, cache

    @property
    def processor(self) -> str:
        return self.machine["Processor"]

    @property
    def exit_status(self) -> int:
        return int(any(case.has_fault for case in self.cases))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))

    @staticmethod
    def load(path: Path) -> "Run":
        run = Run(**json.loads(path.read_text()))
        run.cases = [Case(**case) for case in run.cases]
        for case in run.cases:
            case.timings = [Timing(**timing) for timing in case.timings]
        return run


def merged(runs: list[Run]) -> Run:
    """One run from several partial ones. Of cases that were measured twice, the later counts."""
    setups = {(run.device, run.processor, run.machine["Threads"]) for run in runs}
    if len(setups) > 1:
        raise ValueError(f"the runs differ in device, processor or threads: {sorted(setups)}")
    if len({frozenset(run.peers) for run in runs}) > 1:
        raise ValueError(f"the runs differ in their peers: {[run.peers for run in runs]}")
    machine, first_calls = {}, {}
    for run in runs:
        first_calls |= run.first_calls
        for name, value in run.machine.items():
            machine.setdefault(name, {})[value] = None
    description = {name: "; ".join(values) for name, values in machine.items()}
    cases = {(c.operation, c.label, c.dtype): c for run in runs for c in run.cases}
    return Run(description, runs[0].peers, runs[0].device, list(cases.values()), first_calls)


@dataclass(frozen=True)
class Summary:
    geometric_mean: float
    worst: Case
    compared: int
    wins: Counter[str]  # in how many cases each peer was the fastest


def summarise(cases: list[Case]) -> Summary | None:
    compared = [case for case in cases if case.speedup is not None]
    if not compared:
        return None
    mean = statistics.geometric_mean(case.speedup for case in compared)
    wins = Counter(case.fastest_peer.library for case in compared)
    return Summary(mean, min(compared, key=lambda case: case.speedup), len(compared), wins)


def products_to_pay_off(plain: Case, optimized: Case) -> int | None:
    """After how many products `optimize()` has paid for itself; None if it never does."""
    saving = plain.subject.seconds - optimized.subject.seconds
    return math.ceil(optimized.planning_seconds / saving) if saving > 0 else None


def grouped(cases: list[Case], *attributes: str) -> dict[tuple, list[Case]]:
    groups: dict[tuple, list[Case]] = {}
    for case in cases:
        groups.setdefault(tuple(getattr(case, name) for name in attributes), []).append(case)
    return groups
