"""The three blocks of numbers, read by the widths of their formats.

Programs in other languages, SciPy among them, declare one width and write another. So a line that
does not fit its format is split at blanks, and one that makes sense both ways must mean one thing.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msparse._io.messages import quote
from msparse._io.rutherford_boeing.fortran import Field, read_real
from msparse._io.text import Lines

_MINUS_AFTER_EXPONENT = re.compile(r"(?<=E[+-]\d{3})-|(?<=E[+-]\d{2})-")  # SciPy leaves no blank


class Kind(NamedTuple):
    description: str
    dtype: type
    read: Callable[[str, Field], float]  # raises ValueError


REALS = Kind("float64 numbers", np.float64, read_real)


def integers(least: int, greatest: int) -> Kind:
    def read(word: str, field: Field) -> int:
        integer = int(word or 0)
        if "_" in word or not least <= integer <= greatest:  # Python would read 1_0 as 10
            raise ValueError
        return integer

    return Kind(f"integers from {least} to {greatest}", np.int64, read)


def unexpected(number: int, line: str, expected: str) -> ValueError:
    place = f"line {number}" if line else "the file is truncated"
    return ValueError(f"{place}: expected {expected}, found {quote(line)}")


def read_block(lines: Lines, layout: Iterator[list[Field]], count: int, kind: Kind) -> NDArray[Any]:
    return np.fromiter(_numbers(lines, layout, count, kind), kind.dtype)


def _numbers(
    lines: Lines, layout: Iterator[list[Field]], count: int, kind: Kind
) -> Iterator[float]:
    has_kept_to_format = True
    while count:
        fields = next(layout)[:count]
        count -= len(fields)
        number, line = next(lines, (0, ""))
        words, by_width = line.split(), None
        if has_kept_to_format or len(words) != len(fields):
            cut = [line[field.columns].strip() for field in fields]
            # Fortran takes a blank field for 0, but at the end of a line it is a missing number.
            by_width = _read_words(cut, fields, kind) if cut[-1] else None
        is_whole = line.endswith("\n") or (by_width and len(line) >= fields[-1].columns.stop)
        if line and not is_whole:
            raise ValueError(f"line {number}: the file is truncated, or lacks its last line break")
        if by_width and (cut == words or not _read_words(words, fields, kind)):
            yield from by_width
        else:
            has_kept_to_format = False
            yield from _split(number, line, fields, kind, rival=by_width)


def _split(
    number: int, line: str, fields: list[Field], kind: Kind, rival: list[float] | None
) -> list[float]:
    """The numbers between a line's blanks, unless it could mean others as well."""
    words = line.split()
    if len(words) != len(fields):
        words = _MINUS_AFTER_EXPONENT.sub(" -", line).split()
    numbers = _read_words(words, fields, kind)
    if not numbers:
        raise unexpected(number, line, f"{len(fields)} {kind.description}")
    # Whoever ignored the widths may not have meant the implied point or the scale factor.
    if not rival and (line.count(".") < len(words) or any(field.scale for field in fields)):
        rival = _read_words(words, [Field(field.columns) for field in fields], kind)
    if rival and str(rival) != str(numbers):  # only as text does NaN equal itself
        raise ValueError(
            f"line {number}: {quote(line)} does not keep to the columns of its format, and could "
            f"mean {rival} or {numbers}; correct the format in the header"
        )
    return numbers


def _read_words(words: list[str], fields: list[Field], kind: Kind) -> list[float] | None:
    try:
        return list(map(kind.read, words, fields)) if len(words) == len(fields) else None
    except ValueError:
        return None
