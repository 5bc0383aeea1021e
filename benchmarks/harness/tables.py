"""Markdown tables, and the figures in their cells."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

ABSENT = "-"

Row = Sequence[str]


def line(cells: Row) -> str:
    return f"| {' | '.join(cells)} |"


def lines(header: Row, rows: Iterable[Row]) -> Iterator[str]:
    """A row that is shorter than the header ends in empty cells."""
    for row in chain([header, ["---"] * len(header)], rows):
        yield line([*row, *[""] * (len(header) - len(row))])


def print_table(header: Row, rows: Iterable[Row]) -> None:
    """Prints each row as soon as it has been measured."""
    print()
    for text in lines(header, rows):
        print(text, flush=True)


def section(title: str, note: str, header: Row, rows: Iterable[Row]) -> str:
    """A titled table, or nothing if it has no rows."""
    rows = list(rows)
    return paragraphs(f"## {title}", note, "\n".join(lines(header, rows))) if rows else ""


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def duration(seconds: float) -> str:
    for unit, scale in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def ratio(speedup: float | None) -> str:
    return ABSENT if speedup is None else f"{speedup:.2f}x"


def judged(target: str, is_met: bool) -> str:
    return f"{target}, {'met' if is_met else 'missed'}"


def verdict(target: float | None, speedup: float) -> str:
    return ABSENT if target is None else judged(f"{round(target, 2)}x", speedup >= target)


def comparison(ours: float, theirs: float, target: float) -> Row:
    """Four cells: both times, msparse's speed over the other side, and the verdict."""
    return duration(ours), duration(theirs), ratio(theirs / ours), verdict(target, theirs / ours)
