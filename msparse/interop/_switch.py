"""Replacing parts of another library for a while, and accounting for the calls that reach them."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple, Self

TAKEN = "taken"
# The usual reasons for leaving a call to its library.
SMALL, UNSUITED, TRANSFORMED = "too little to gain", "another kind of operand", "being transformed"
ABSENT = object()  # the original of an attribute that a patch adds


class Patch(NamedTuple):
    owner: Any  # a module, a class or a function
    name: str
    original: Any
    replacement: Any


@dataclass(slots=True)
class Tally:
    calls: int = 0
    seconds: float = 0.0

    def add(self, started: float) -> None:
        self.calls += 1
        self.seconds += perf_counter() - started


Tallies = dict[tuple[str, str], Tally]  # by routine, and by `TAKEN` or the reason for leaving it


class Patches:
    """One library's patches. They are in place while any switch is on."""

    def __init__(self, library: str, tallies: Tallies | None = None) -> None:
        self.library, self._lock = library, threading.RLock()
        self.tallies: Tallies = defaultdict(Tally) if tallies is None else tallies
        self.known: list[Patch] = []
        self.unknown: list[str] = []  # the routines that differ from those tested
        self.switches_on = 0

    def count_switches(self, change: int) -> None:
        with self._lock:
            self.switches_on += change
            for owner, name, original, replacement in self.known:
                old, new = (original, replacement) if self.switches_on else (replacement, original)
                if getattr(owner, name, ABSENT) is not old:
                    continue  # it is done already, or another library has patched it too
                if new is ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, new)

    def snapshot(self) -> Tallies:
        return {key: Tally(it.calls, it.seconds) for key, it in self.tallies.copy().items()}


class Switch:
    """What `accelerate()` returns. It is on from then, up to the end of its `with` block if any."""

    def __init__(self, patches: Patches) -> None:
        self._patches, self._before = patches, patches.snapshot()
        self._after: Tallies | None = None  # while it is on
        patches.count_switches(1)

    def __enter__(self) -> Self:
        if self._after is not None:
            self._after = None
            self._patches.count_switches(1)
        return self

    def __exit__(self, *_: object) -> None:
        if self._after is None:
            self._patches.count_switches(-1)
            self._after = self._patches.snapshot()

    def report(self) -> str:
        """A table of the calls that msparse took and left since this switch was turned on."""
        lines = []
        for key, after in (self._after or self._patches.snapshot()).items():
            before = self._before.get(key, Tally())
            if calls := after.calls - before.calls:
                lines.append((after.seconds - before.seconds, calls, *key))
        library = self._patches.library
        table = [f"{library + ' routine':<22}{'Calls':>10}{'Seconds':>10}  Run by"]
        for seconds, calls, routine, outcome in sorted(lines, reverse=True):
            runner = "msparse" if outcome == TAKEN else f"{library}: {outcome}"
            table.append(f"{routine:<22}{calls:>10,}{seconds:>10.3f}  {runner}")
        if unknown := ", ".join(self._patches.unknown):
            table.append(f"Left alone, since they differ from those tested: {unknown}")
        return "\n".join(table)
