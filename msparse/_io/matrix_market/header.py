"""The banner, the comments and the line of sizes that start a Matrix Market file."""

import re
from dataclasses import dataclass
from typing import IO

from msparse._io.messages import quote
from msparse._io.text import Gap, filled_lines, numbered_lines

# Other programs may omit the last line break. A file with this comment that lacks it is truncated.
WHOLE_LINES_COMMENT = "% Saved by msparse. The last line ends with a line break.\n"

UNSIGNED = rb"\+?\d+"
_REAL = rb"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[ed][+-]?\d+)?|nan|inf|infinity)"
# For each field: the syntax of an entry's value, and the same in words.
FIELDS: dict[str, tuple[list[bytes], list[str]]] = {
    "real": ([_REAL], ["a real number"]),
    "double": ([_REAL], ["a real number"]),
    "complex": ([_REAL, _REAL], ["a real part", "an imaginary part"]),
    "integer": ([rb"[+-]?\d+"], ["an integer"]),
    "unsigned-integer": ([UNSIGNED], ["an unsigned integer"]),
    "pattern": ([], []),
}
_BANNER_WORDS = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": tuple(FIELDS),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
CUT_LINE = "the file is truncated: its last line lacks the line break that its header promises"


@dataclass(frozen=True)
class Header:
    field: str
    symmetry: str
    shape: tuple[int, int]
    index_names: list[str]  # the indices that start each entry; none in an array file
    entry_count: int
    line_count: int
    has_whole_lines: bool


def has_banner(start: bytes) -> bool:
    return bool(re.match(r"\s*%%?matrixmarket", start.decode("utf-8-sig", "replace").lower()))


def read_header(text: IO[str]) -> Header:
    lines = numbered_lines(text)
    line_number, line = next(filled_lines(lines), (1, ""))
    kind, layout, field, symmetry = _parse_banner(line)

    comments, has_whole_lines = Gap(), False
    while True:
        line_number, line = next(lines, (line_number + 1, ""))
        if not (line.isspace() or line.lstrip().startswith("%")):
            break
        comments.widen(1, len(line))
        has_whole_lines |= line == WHOLE_LINES_COMMENT
    if has_whole_lines and not line.endswith("\n"):
        raise ValueError(CUT_LINE)
    axes = ["row", "column"] if kind == "matrix" else ["row"]
    is_sparse = layout == "coordinate"
    names = [f"{axis}s" for axis in axes] + (["entries"] if is_sparse else [])
    words = line.split()
    if len(words) != len(names) or not all(re.fullmatch(r"\+?[0-9]{1,30}", w) for w in words):
        expected = f"the numbers of {', '.join(names)}"
        raise ValueError(f"line {line_number}: expected {expected}, found {quote(line)}")
    sizes = [int(word) for word in words]
    if max(sizes) >= 2**63:
        raise ValueError(f"line {line_number}: {max(sizes)} does not fit in 64 bits")

    rows, columns = sizes[0], sizes[1] if kind == "matrix" else 1
    if symmetry != "general" and rows != columns:
        raise ValueError(
            f"line {line_number}: a {symmetry} matrix must be square, not {rows}x{columns}"
        )
    if is_sparse:
        entry_count = sizes[-1]
    elif symmetry == "general":
        entry_count = rows * columns
    else:
        entry_count = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    index_names = [f"a {axis}" for axis in axes] if is_sparse else []
    shape = rows, columns
    return Header(field, symmetry, shape, index_names, entry_count, line_number, has_whole_lines)


def _parse_banner(line: str) -> list[str]:
    words = line.lower().split()
    if len(words) != 5 or words[0] not in ("%%matrixmarket", "%matrixmarket"):
        raise ValueError(
            "expected UTF-8 text that starts with a banner such as "
            f"'%%MatrixMarket matrix coordinate real general', found {quote(line)}; "
            "it is no MATLAB, Rutherford-Boeing or tar file either"
        )
    for word, (name, choices) in zip(words[1:], _BANNER_WORDS.items(), strict=True):
        if word not in choices:
            raise ValueError(
                f"the banner's {name} is {quote(word)}, not one of {', '.join(choices)}"
            )
    for first, second in [("array", "pattern"), ("unsigned-integer", "skew-symmetric")]:
        if first in words and second in words:
            raise ValueError(f"the banner cannot say both {first!r} and {second!r}")
    return words[1:]
