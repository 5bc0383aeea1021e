"""Lines of text: reading them within limits that stop junk early, and quoting them in errors."""

import bz2
import contextlib
import gzip
import io
import itertools
import re
from collections.abc import Collection, Iterator
from typing import IO, TypeAlias

Stream: TypeAlias = io.BufferedReader | gzip.GzipFile | bz2.BZ2File  # each can peek
Lines: TypeAlias = Iterator[tuple[int, str]]

LONGEST_LINE = 2**20
_LONGEST_GAP_LINES, _LONGEST_GAP_CHARACTERS = 2**20, 2**24
_NOT_TEXT = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
# How libraries show bytes: as a literal, an escape or a number.
_SHOWN_BYTES = r"""[ (]b(['"]).+\1|\\x[0-9a-f]{2}|\\[uU][0-9a-f]{4}|byte 0x"""
_MOST_LISTED = 20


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


def quote(line: str) -> str:
    """The start of a line, with look-alikes such as a no-break space spelled out."""
    if not line:
        return "the end of the file"
    start = line.strip(" \t\n")[:80]
    if "\N{REPLACEMENT CHARACTER}" in start or re.search(_NOT_TEXT, start):
        return "bytes that are not UTF-8 text"
    return f"'{start.encode('ascii', 'namereplace').decode()}'"


def listed(names: Collection[object]) -> str:
    first = ", ".join(map(str, itertools.islice(names, _MOST_LISTED)))
    return f"{first}, ..." if len(names) > _MOST_LISTED else first


def shows_bytes(message: str) -> bool:
    return bool(re.search(f"{_NOT_TEXT}|{_SHOWN_BYTES}", message))
