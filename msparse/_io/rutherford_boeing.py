"""A strict reader for assembled Rutherford-Boeing files.

scipy.io.hb_read takes no symmetric, rectangular, pattern or complex type, and no numbers that
touch. Rewriting a file for it would take all the parsing that is here.
"""

import io
import math
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from msparse._base.imports import scipy
from msparse._io.messages import quote
from msparse._io.symmetry import find_mirror_images, mirror_entries

_Lines: TypeAlias = Iterator[tuple[int, str]]

_SYMMETRIES = {"s": "symmetric", "z": "skew-symmetric", "h": "hermitian"}
_LINE_COUNTS = r"(?:\d+\s+){3}\d+(?:\s+(\d+))?"
_TYPE_AND_SIZES = r"([rcip])([urszh])([ae])" + r"\s+(\d{1,18})" * 3 + r"(?:\s+\d+)?"
# As in (16I5) or (1P,4D20.12). A scale factor is allowed where it leaves the number as it reads.
_FORMAT = r"\( *(?:\dp,? *(?=\d*[edg]))?([1-9]\d*)?[iedfg]([1-9]\d*)(?:\.\d+(?:e\d)?)? *\)"


def read_rutherford_boeing(file: IO[bytes]) -> Any:
    """Return the full matrix as a coo_array."""
    with io.TextIOWrapper(file, encoding="utf-8", errors="replace") as text:
        text.readline(1024)  # the title
        lines = ((number, line) for number, line in enumerate(text, 2) if not line.isspace())
        counts = _match(lines, _LINE_COUNTS, "a Rutherford-Boeing header's four line counts")
        sizes = _match(lines, _TYPE_AND_SIZES, "a type such as rua, then rows, columns, entries")
        field, structure, storage = sizes.group(1, 2, 3)
        row_count, column_count, entry_count = map(int, sizes.group(4, 5, 6))
        if storage == "e":
            raise ValueError("the matrix is elemental, and only assembled ones can be read")
        format_count = 2 if field == "p" else 3
        formats = _match(
            lines, rf"(?:{_FORMAT}\s*){{{format_count}}}.*", f"{format_count} formats such as (8I9)"
        )
        layouts = [(int(n or 1), int(width)) for n, width in re.findall(_FORMAT, formats[0])]
        has_right_hand_sides = int(counts[1] or 0) > 0  # in the older Harwell-Boeing form
        if has_right_hand_sides:
            _match(lines, "[fm].*", "the type of the right-hand sides")

        pointers = _read_integers(lines, layouts[0], column_count + 1, 1, entry_count + 1)
        rows = _read_integers(lines, layouts[1], entry_count, 1, row_count) - 1
        values = _read_values(lines, layouts[format_count - 1], entry_count, field)
        for number, line in lines:  # to the end, where a compressed file has its checksum
            if not has_right_hand_sides:
                raise ValueError(f"line {number}: expected no more numbers, found {quote(line)}")

    lengths = np.diff(pointers)
    if pointers[0] != 1 or pointers[-1] != entry_count + 1 or (lengths < 0).any():
        raise ValueError(f"the column pointers must rise from 1 to {entry_count + 1}")
    columns = np.repeat(np.arange(column_count), lengths)
    entries = scipy.sparse.coo_array((values, (rows, columns)), shape=(row_count, column_count))
    return _mirror(entries, _SYMMETRIES[structure]) if structure in _SYMMETRIES else entries


def _match(lines: _Lines, pattern: str, expected: str) -> re.Match[str]:
    number, line = next(lines, (0, ""))
    if found := re.fullmatch(pattern, line.strip().lower()):
        return found
    raise _unexpected(number, line, expected)


def _unexpected(number: int, line: str, expected: str) -> ValueError:
    place = f"line {number}" if line else "the file is truncated"
    return ValueError(f"{place}: expected {expected}, found {quote(line)}")


def _read_values(lines: _Lines, layout: tuple[int, int], count: int, field: str) -> NDArray[Any]:
    if field == "p":
        return np.ones(count)
    if field == "i":  # -2**63 has no mirror image in a skew-symmetric matrix
        return _read_integers(lines, layout, count, 1 - 2**63, 2**63 - 1)
    count *= 2 if field == "c" else 1
    reals = np.fromiter(_numbers(lines, layout, count, _parse_real, "float64 numbers"), np.float64)
    return reals.view(np.complex128) if field == "c" else reals


def _read_integers(
    lines: _Lines, layout: tuple[int, int], count: int, least: int, greatest: int
) -> NDArray[np.int64]:
    def parse(word: str) -> int:
        if not least <= (integer := int(word)) <= greatest:
            raise ValueError
        return integer

    kind = f"integers from {least} to {greatest}"
    return np.fromiter(_numbers(lines, layout, count, parse, kind), np.int64)


def _parse_real(word: str) -> float:
    try:
        real = float(word)
    except ValueError:  # Fortran also writes 1.5D+03 and 1.5-300
        real = float(re.sub(r"[dD]|(?<=[\d.])(?=[+-])", "e", word))
    if math.isinf(real) and "inf" not in word.lower():
        raise ValueError
    return real


def _numbers(
    lines: _Lines, layout: tuple[int, int], count: int, parse: Callable[[str], float], kind: str
) -> Iterator[float]:
    per_line, width = layout
    for start in range(0, count, per_line):
        wanted = min(per_line, count - start)
        number, line = next(lines, (0, ""))
        words = line.split()
        fills_width = len(line.rstrip()) == wanted * width
        if len(words) != wanted and fills_width:  # Fortran may leave no space
            words = [line[at : at + width] for at in range(0, wanted * width, width)]
        elif len(words) != wanted:  # so may SciPy, whose fields are narrower than it declares
            words = re.sub(r"(?<=E[+-]\d{3})-|(?<=E[+-]\d{2})-", " -", line).split()
        if line and not line.endswith("\n") and not fills_width:
            raise ValueError(f"line {number}: the file is truncated, or lacks its last line break")
        try:
            if len(words) != wanted or "_" in line:  # Python would read 1_0 as 10
                raise ValueError
            yield from map(parse, words)
        except ValueError:
            raise _unexpected(number, line, f"{wanted} {kind}") from None


def _mirror(entries: Any, symmetry: str) -> Any:
    if entries.shape[0] != entries.shape[1]:
        raise ValueError(f"a {symmetry} matrix must be square, not of shape {entries.shape}")
    for position in np.flatnonzero(find_mirror_images(*entries.coords)):
        row, column = entries.row[position] + 1, entries.col[position] + 1
        raise ValueError(
            f"the file has both ({row}, {column}) and ({column}, {row}), "
            f"but a {symmetry} file stores one triangle"
        )
    return mirror_entries(entries, symmetry)
