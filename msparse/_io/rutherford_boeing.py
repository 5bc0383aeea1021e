"""A strict reader for assembled Rutherford-Boeing files, and for the older Harwell-Boeing ones.

scipy.io.hb_read takes no symmetric, rectangular, pattern or complex type, and no numbers that
touch. Rewriting a file for it would take all the parsing that is here.
"""

import contextlib
import itertools
import re

import numpy as np
from scipy.sparse import coo_array

from msparse._base.arrays import first_true
from msparse._io.containers import Stream
from msparse._io.fortran import (
    REALS,
    Layout,
    integers,
    parse_format,
    read_block,
    split_formats,
    unexpected,
)
from msparse._io.symmetry import find_mirror_images, mirror_entries
from msparse._io.text import Lines, as_text, filled_lines, numbered_lines

TYPE = "[rcip][urszh][ae]"  # which is also the customary suffix

_SYMMETRIES = {"s": "symmetric", "z": "skew-symmetric", "h": "hermitian"}
_LINE_COUNTS = re.compile(r"\s*\d+\s+\d+\s+\d")
_TYPE_AND_SIZES = re.compile(rf"\s*({TYPE})" + r"\s+(\d{1,18})" * 3 + r"(?!\S)", re.IGNORECASE)


def has_header(start: bytes) -> bool:
    lines = [line for line in start.decode("utf-8-sig", "replace").splitlines() if line.strip()]
    return any(
        _LINE_COUNTS.match(line) and _TYPE_AND_SIZES.match(following)
        for line, following in itertools.pairwise(lines[:3])
    )


def read_rutherford_boeing(file: Stream) -> coo_array:
    """The full matrix, without its right-hand sides."""
    with as_text(file) as text:
        lines = filled_lines(numbered_lines(text))
        header = _read_type_and_sizes(lines)
        field, structure, storage = tuple(header[1].lower())
        row_count, column_count, entry_count = map(int, header.group(2, 3, 4))
        if storage == "e":
            raise ValueError("the matrix is elemental, and only assembled ones can be read")
        layouts = _read_formats(lines, 2 if field == "p" else 3)
        number, line = next(lines, (0, ""))
        # A line that announces right-hand sides starts with F (full) or M (stored as the matrix).
        has_right_hand_sides = line.lstrip().lower().startswith(("f", "m"))
        if not has_right_hand_sides:
            lines = itertools.chain([(number, line)], lines)

        pointers = read_block(lines, layouts[0], column_count + 1, integers(1, entry_count + 1))
        lengths = np.diff(pointers)
        if pointers[0] != 1 or pointers[-1] != entry_count + 1 or (lengths < 0).any():
            raise ValueError(f"the column pointers must rise from 1 to {entry_count + 1}")
        rows = read_block(lines, layouts[1], entry_count, integers(1, row_count)) - 1
        values = _read_values(lines, layouts[-1], entry_count, field)
        for number, line in lines:
            if not has_right_hand_sides or _TYPE_AND_SIZES.match(line):
                raise unexpected(number, line, "no more after the matrix")

    columns = np.repeat(np.arange(column_count), lengths)
    entries = coo_array((values, (rows, columns)), shape=(row_count, column_count))
    return _mirror(entries, _SYMMETRIES[structure]) if structure in _SYMMETRIES else entries


def _read_type_and_sizes(lines: Lines) -> re.Match[str]:
    """Skip the title, which may be blank, and the counts of lines, which the sizes imply."""
    next(lines, None)
    number, line = next(lines, (0, ""))
    if _LINE_COUNTS.match(line):
        number, line = next(lines, (0, ""))
    elif not _TYPE_AND_SIZES.match(line):
        raise unexpected(number, line, "a Rutherford-Boeing header's counts of lines")
    if found := _TYPE_AND_SIZES.match(line):
        return found
    raise unexpected(number, line, "a type such as rua, then rows, columns, entries")


def _read_formats(lines: Lines, count: int) -> list[Layout]:
    number, line = next(lines, (0, ""))
    formats = split_formats(line)[:count]
    with contextlib.suppress(ValueError):
        if len(formats) == count:
            return list(map(parse_format, formats))
    raise unexpected(number, line, f"{count} formats such as (8I9) or (1P,4E20.12)")


def _read_values(lines: Lines, layout: Layout, count: int, field: str) -> np.ndarray:
    if field == "p":
        return np.ones(count)
    if field == "i":  # -2**63 has no mirror image in a skew-symmetric matrix
        return read_block(lines, layout, count, integers(1 - 2**63, 2**63 - 1))
    if field == "c":
        return read_block(lines, layout, 2 * count, REALS).view(np.complex128)
    return read_block(lines, layout, count, REALS)


def _mirror(entries: coo_array, symmetry: str) -> coo_array:
    if entries.shape[0] != entries.shape[1]:
        raise ValueError(f"a {symmetry} matrix must be square, not of shape {entries.shape}")
    if (position := first_true(find_mirror_images(*entries.coords))) is not None:
        row, column = entries.row[position] + 1, entries.col[position] + 1
        raise ValueError(
            f"the file has both ({row}, {column}) and ({column}, {row}), "
            f"but a {symmetry} file stores one triangle; if it has the whole matrix, "
            "make U the second letter of its type"
        )
    return mirror_entries(entries, symmetry)
