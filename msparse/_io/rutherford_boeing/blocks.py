"""The three blocks of numbers, read by the widths of their formats.

Programs in other languages, SciPy among them, may declare one width and write another. So a line
that does not fit its format is split at blanks, and one that makes sense both ways must mean one
thing.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msparse._io.messages import quote
from msparse._io.rutherford_boeing.fortran import Field, Layout, read_real
from msparse._io.text import Lines

_LINES_AT_ONCE = 64
_MINUS_AFTER_EXPONENT = re.compile(r"(?<=E[+-]\d{3})-|(?<=E[+-]\d{2})-")  # SciPy leaves no blank


class Kind(NamedTuple):
    description: str
    number_type: type
    read: Callable[[str, Field], float]  # raises ValueError
    usual: str  # a pattern for the numbers that Python reads as Fortran does, whatever the format
    least: float = -np.inf
    greatest: float = np.inf


REALS = Kind("float64 numbers", float, read_real, r"-?\d?\.\d++[Ee][+-]\d\d")


def integers(least: int, greatest: int) -> Kind:
    def read(word: str, field: Field) -> int:
        integer = int(word or 0)
        if "_" in word or not least <= integer <= greatest:  # Python would read 1_0 as 10
            raise ValueError
        return integer

    return Kind(f"integers from {least} to {greatest}", int, read, r"\d{1,18}+", least, greatest)


def unexpected(number: int, line: str, expected: str) -> ValueError:
    place = f"line {number}" if line else "the file is truncated"
    return ValueError(f"{place}: expected {expected}, found {quote(line)}")


def read_block(lines: Lines, layout: Layout, count: int, kind: Kind) -> NDArray[Any]:
    numbers = itertools.chain.from_iterable(_Block(kind).read(lines, layout, count))
    return np.fromiter(numbers, kind.number_type)


class _Block:
    def __init__(self, kind: Kind) -> None:
        self._kind, self._has_kept_to_format = kind, True
        self._usual_fields = re.compile(rf"(?: *+{kind.usual} *+\n?\r)++")

    def read(self, lines: Lines, layout: Layout, count: int) -> Iterator[list[float]]:
        fields, most_lines = layout.first_line, 1
        while count:
            fields = fields[:count]
            batch = [next(lines, (0, "")) for _ in range(min(most_lines, count // len(fields)))]
            if numbers := self._read_usual([line for _, line in batch], fields):
                yield numbers
            else:
                yield from (self._read_line(number, line, fields) for number, line in batch)
            count -= len(batch) * len(fields)
            fields, most_lines = layout.later_lines, _LINES_AT_ONCE

    def _read_usual(self, lines: list[str], fields: list[Field]) -> list[float] | None:
        """The quick way, for whole lines with a usual number in each field and nothing else."""
        columns = [field.columns for field in fields]
        cut = [line[each] for line in lines for each in columns]
        if not (
            lines[-1].endswith("\n")
            and self._usual_fields.fullmatch("\r".join(cut) + "\r")  # which no line holds
            and "".join("".join(cut).split()) == "".join("".join(lines).split())
        ):
            return None
        numbers = list(map(self._kind.number_type, cut))
        is_in_range = self._kind.least <= min(numbers) and max(numbers) <= self._kind.greatest
        return numbers if is_in_range else None

    def _read_line(self, number: int, line: str, fields: list[Field]) -> list[float]:
        words, by_width = line.split(), None
        if self._has_kept_to_format or len(words) != len(fields):
            cut = [line[field.columns].strip() for field in fields]
            # Fortran takes a blank field for 0, but at the end of a line it is a missing number.
            by_width = self._read_words(cut, fields) if cut[-1] else None
        is_whole = line.endswith("\n") or (by_width and len(line) >= fields[-1].columns.stop)
        if line and not is_whole:
            raise ValueError(f"line {number}: the file is truncated, or lacks its last line break")
        if by_width and (cut == words or not self._read_words(words, fields)):
            return by_width
        self._has_kept_to_format = False
        return self._split(number, line, fields, rival=by_width)

    def _split(
        self, number: int, line: str, fields: list[Field], rival: list[float] | None
    ) -> list[float]:
        """The numbers between a line's blanks, unless it could mean others as well."""
        words = line.split()
        if len(words) != len(fields):
            words = _MINUS_AFTER_EXPONENT.sub(" -", line).split()
        numbers = self._read_words(words, fields)
        if not numbers:
            raise unexpected(number, line, f"{len(fields)} {self._kind.description}")
        # Whoever ignored the widths may not have meant the implied point or the scale factor.
        if not rival and (line.count(".") < len(words) or any(field.scale for field in fields)):
            rival = self._read_words(words, [Field(field.columns) for field in fields])
        if rival and str(rival) != str(numbers):  # only as text does NaN equal itself
            raise ValueError(
                f"line {number}: {quote(line)} does not keep to the columns of its format, and "
                f"could mean {rival} or {numbers}; correct the format in the header"
            )
        return numbers

    def _read_words(self, words: list[str], fields: list[Field]) -> list[float] | None:
        try:
            return list(map(self._kind.read, words, fields)) if len(words) == len(fields) else None
        except ValueError:
            return None
