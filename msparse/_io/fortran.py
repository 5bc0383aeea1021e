"""Fortran's formats, and blocks of numbers that are read by the widths in one.

Programs in other languages, SciPy among them, may declare one width and write another. So a line
that does not fit its format is split at blanks. It is refused if the two readings disagree.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from msparse._io.messages import quote
from msparse._io.text import LONGEST_LINE, Lines

_INNERMOST_GROUP = re.compile(r"(?<!\d)(\d*)\(([^()]*)\)")
_DESCRIPTOR = re.compile(
    r"(?P<scale>[+-]?\d{1,3})p|(?P<skip>\d{0,7})x|s[ps]?|bn|:"
    r"|(?P<repeat>\d{0,7})(?P<letter>e[sn]?|[idfg])(?P<width>[1-9]\d{0,6})"
    r"(?:\.(?P<decimals>\d{1,3})(?:e\d)?)?"
)
# Old compilers wrote a blank for the exponent's plus, and all drop the E before three digits.
_REAL = re.compile(r"([+-]?(?:\d++\.?\d*+|\.\d++))(?:(?:[edq] *+|(?=[+-]))([+-]? *+\d{1,4}))?")
_MINUS_AFTER_EXPONENT = re.compile(r"(?<=E[+-]\d{3})-|(?<=E[+-]\d{2})-")  # SciPy leaves no blank
_LONGEST_FORMAT = 256
_LINES_AT_ONCE = 64


class Field(NamedTuple):
    columns: slice
    decimals: int = 0  # the digits that follow the point, if the number has none
    scale: int = 0  # the power of ten that the number was multiplied by, if it has no exponent


class Layout(NamedTuple):
    first_line: list[Field]
    later_lines: list[Field]


def split_formats(line: str) -> list[str]:
    """The outermost pairs of parentheses, in lower case and without blanks."""
    formats, depth = [], 0
    for character in "".join(line[:_LONGEST_FORMAT].lower().split()):
        if character == "(" and not depth:
            formats.append("")
        depth += character == "("
        if depth:
            formats[-1] += character
            depth -= character == ")"
    return formats


def parse_format(format_text: str) -> Layout:
    """Raises ValueError for a format that is not understood."""
    first, scale = _lay_out(format_text, 0)
    # Later lines start at the last group, if there is one, and the scale factor stays in force.
    groups = split_formats(format_text[1:-1])
    if groups:
        before, group, after = format_text.rpartition(groups[-1])
        repeat = before[len(before.rstrip("0123456789")) :]
        format_text = f"({repeat}{group}{after}"
    return Layout(first, _lay_out(format_text, scale)[0])


def _lay_out(format_text: str, scale: int) -> tuple[list[Field], int]:
    """One line's fields, and the scale factor at its end."""
    fields, column = [], 0
    descriptors = _without_groups(format_text)
    if _DESCRIPTOR.sub("", descriptors).strip(","):
        raise ValueError
    for found in _DESCRIPTOR.finditer(descriptors):
        if found["scale"]:
            scale = int(found["scale"])
        elif found["skip"] is not None:
            column += int(found["skip"] or 1)
        elif found["letter"]:
            width, start = int(found["width"]), column
            column += int(found["repeat"] or 1) * width
            meaning = (0, 0) if found["letter"] == "i" else (int(found["decimals"] or 0), scale)
            starts = range(start, min(column, LONGEST_LINE), width)
            fields += [Field(slice(at, at + width), *meaning) for at in starts]
    if not fields:
        raise ValueError
    return fields, scale


def _without_groups(format_text: str) -> str:
    while group := _INNERMOST_GROUP.search(format_text):
        repeat, inside = int(group[1] or 1), f",{group[2]},"
        if len(format_text) + repeat * len(inside) > LONGEST_LINE:
            raise ValueError
        format_text = format_text[: group.start()] + repeat * inside + format_text[group.end() :]
    return format_text


def _read_real(word: str, field: Field) -> float:
    """The float64 nearest to what a field's text, without the blanks around it, stands for."""
    word = word.lower() or "0"
    if found := _REAL.fullmatch(word):
        digits, exponent = found.groups()
        power = int(exponent.replace(" ", "")) if exponent else -field.scale
        real = float(f"{digits}e{power if '.' in digits else power - field.decimals}")
        if not math.isinf(real):
            return real
    elif word.lstrip("+-") in ("inf", "infinity", "nan"):
        return float(word)
    raise ValueError


class Kind(NamedTuple):
    """What the numbers in a block must be."""

    description: str
    number_type: type
    read: Callable[[str, Field], float]  # raises ValueError
    usual: str  # a pattern for the numbers that Python reads as Fortran does, whatever the format
    least: float = -np.inf
    greatest: float = np.inf


REALS = Kind("float64 numbers", float, _read_real, r"-?\d?\.\d++[Ee][+-]\d\d")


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


def read_block(lines: Lines, layout: Layout, count: int, kind: Kind) -> np.ndarray:
    numbers = itertools.chain.from_iterable(_Block(kind).read(lines, layout, count))
    return np.fromiter(numbers, kind.number_type)


class _Block:
    """Reads one block, and remembers whether its lines have kept to their format so far."""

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
            and self._usual_fields.fullmatch("\r".join(cut) + "\r")  # no line holds a \r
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
        return self._split(number, line, fields, other_reading=by_width)

    def _split(
        self, number: int, line: str, fields: list[Field], other_reading: list[float] | None
    ) -> list[float]:
        """The numbers between a line's blanks, unless it could mean others as well."""
        words = line.split()
        if len(words) != len(fields):
            words = _MINUS_AFTER_EXPONENT.sub(" -", line).split()
        numbers = self._read_words(words, fields)
        if not numbers:
            raise unexpected(number, line, f"{len(fields)} {self._kind.description}")
        # A writer that ignored the widths may not have meant the implied point or the scale factor.
        if not other_reading and (
            line.count(".") < len(words) or any(field.scale for field in fields)
        ):
            other_reading = self._read_words(words, [Field(field.columns) for field in fields])
        if other_reading and str(other_reading) != str(numbers):  # as text, NaN equals NaN
            raise ValueError(
                f"line {number}: {quote(line)} does not keep to the columns of its format, and "
                f"could mean {other_reading} or {numbers}; correct the format in the header"
            )
        return numbers

    def _read_words(self, words: list[str], fields: list[Field]) -> list[float] | None:
        try:
            return list(map(self._kind.read, words, fields)) if len(words) == len(fields) else None
        except ValueError:
            return None
