"""Fortran's formats, and the numbers in their fields."""

import math
import re
from typing import NamedTuple

from msparse._io.text import LONGEST_LINE

_INNERMOST_GROUP = re.compile(r"(?<!\d)(\d*)\(([^()]*)\)")
_DESCRIPTOR = re.compile(
    r"(?P<scale>[+-]?\d{1,3})p|(?P<skip>\d{0,7})x|s[ps]?|bn|:"
    r"|(?P<repeat>\d{0,7})(?P<letter>e[sn]?|[idfg])(?P<width>[1-9]\d{0,6})"
    r"(?:\.(?P<decimals>\d{1,3})(?:e\d)?)?"
)
# Old compilers wrote a blank for the exponent's plus, and all drop the E before three digits.
_REAL = re.compile(r"([+-]?(?:\d++\.?\d*+|\.\d++))(?:(?:[edq] *+|(?=[+-]))([+-]? *+\d{1,4}))?")
_LONGEST_FORMAT = 256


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


def read_real(word: str, field: Field) -> float:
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
