"""Reading lines of text, with generous limits that stop junk from being read to its end."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO, TypeAlias

from msparse._io.containers import Stream

Lines: TypeAlias = Iterator[tuple[int, str]]

LONGEST_LINE = 2**20
_LONGEST_GAP_LINES, _LONGEST_GAP_CHARACTERS = 2**20, 2**24


@contextlib.contextmanager
def as_text(file: Stream) -> Iterator[IO[str]]:
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
    try:
        yield text
    finally:
        text.detach()  # or it would close the file


def numbered_lines(text: IO[str]) -> Lines:
    number = 0
    while line := text.readline(LONGEST_LINE + 1):
        number += 1
        if len(line) > LONGEST_LINE:
            raise overlong(number)
        yield number, line


def overlong(number: int) -> ValueError:
    return ValueError(f"line {number} runs on for over {LONGEST_LINE:,} characters")


class Gap:
    """A run of blank lines and comments, which raises ValueError if it grows too long."""

    def __init__(self) -> None:
        self._lines = self._characters = 0

    def widen(self, lines: int, characters: int) -> None:
        self._lines += lines
        self._characters += characters
        if self._lines > _LONGEST_GAP_LINES or self._characters > _LONGEST_GAP_CHARACTERS:
            raise ValueError(
                f"the file has over {_LONGEST_GAP_LINES:,} lines or "
                f"{_LONGEST_GAP_CHARACTERS:,} characters of blanks and comments in a row"
            )


def filled_lines(lines: Lines) -> Lines:
    gap = None
    for number, line in lines:
        if line.isspace():
            gap = gap or Gap()
            gap.widen(1, len(line))
        else:
            gap = None
            yield number, line
