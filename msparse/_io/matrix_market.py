"""A strict Matrix Market reader.

SciPy's parser is fast but trusting: it drops whatever follows the start of a number, and crashes
on NUL bytes, empty arrays and an unfinished last line. So it only ever gets checked entries under
a plain "general" header, and symmetry is applied here.
"""

import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from msparse._base.imports import scipy
from msparse._io.messages import quote
from msparse._io.symmetry import find_mirror_images, mirror_entries, mirror_values

# Other programs may leave the last line open, so only this tells a cut number from a shorter one.
WHOLE_LINES_COMMENT = "% Saved by msparse. The last line ends with a line break.\n"

_UNSIGNED = rb"\+?\d+"
_REAL = rb"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[ed][+-]?\d+)?|nan|inf|infinity)"
# For each field: the syntax of an entry's value, and the same in words.
_FIELDS: dict[str, tuple[list[bytes], list[str]]] = {
    "real": ([_REAL], ["a real number"]),
    "double": ([_REAL], ["a real number"]),
    "complex": ([_REAL, _REAL], ["a real part", "an imaginary part"]),
    "integer": ([rb"[+-]?\d+"], ["an integer"]),
    "unsigned-integer": ([_UNSIGNED], ["an unsigned integer"]),
    "pattern": ([], []),
}
_BANNER_WORDS = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": tuple(_FIELDS),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_CUT_LINE = "the file is truncated: its last line lacks the line break that its header promises"
_FORTRAN_EXPONENT = bytes.maketrans(b"dD", b"ee")


@dataclass(frozen=True)
class _Header:
    field: str
    symmetry: str
    shape: tuple[int, int]
    index_names: list[str]  # the indices that start each entry; none in an array file
    entry_count: int
    line_count: int
    has_whole_lines: bool
    lists_zero_diagonal: bool = False  # as MATLAB does in a skew-symmetric array file


def has_banner(start: bytes) -> bool:
    return bool(re.match(r"\s*%%?matrixmarket", start.decode("utf-8-sig", "replace").lower()))


def read_matrix_market(file: IO[bytes], size: int | None = None) -> Any:
    """Return a coo_array for a coordinate file and an ndarray for an array file."""
    with io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace") as text:
        header = _read_header(text)
        if size is not None:
            _check_room(header, size)
        body = text.read().encode()
    if header.has_whole_lines and body[body.rfind(b"\n") + 1 :].strip():
        raise ValueError(_CUT_LINE)
    body += b"\n"
    if b"%" in body:
        body = re.sub(rb"(?m)^[ \t]*%.*", b"", body)
    header = _check_count(header, _count_entries(header, body))

    entries = _parse_entries(header, body)
    if header.index_names:
        _check_range(header, body, entries.data)
        return entries if header.symmetry == "general" else _mirror_sparse(header, body, entries)
    values = entries.ravel()
    _check_range(header, body, values)
    if header.lists_zero_diagonal:
        values = _drop_zero_diagonal(header, body, values)
    return _arrange_dense(header, values)


def _read_header(text: IO[str]) -> _Header:
    line_number = 1
    # The limit keeps a large file of another kind from being read as one line.
    while (line := text.readline(1024)).isspace():
        line_number += 1
    kind, layout, field, symmetry = _parse_banner(line)

    line_number += 1
    has_whole_lines = False
    while (line := text.readline()).isspace() or line.lstrip().startswith("%"):
        line_number += 1
        has_whole_lines |= line == WHOLE_LINES_COMMENT
    if has_whole_lines and not line.endswith("\n"):
        raise ValueError(_CUT_LINE)
    axes = ["row", "column"] if kind == "matrix" else ["row"]
    is_sparse = layout == "coordinate"
    names = [f"{axis}s" for axis in axes] + ["entries"] * is_sparse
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
    return _Header(field, symmetry, shape, index_names, entry_count, line_number, has_whole_lines)


def _parse_banner(line: str) -> list[str]:
    words = line.lower().split()
    if len(words) != 5 or words[0] not in ("%%matrixmarket", "%matrixmarket"):
        raise ValueError(
            "expected UTF-8 text that starts with a banner such as "
            f"'%%MatrixMarket matrix coordinate real general', found {quote(line)}; "
            "other formats need a name that ends in .npz, .mat, .rb, .tar, .gz or .bz2"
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


def _check_room(header: _Header, size: int) -> None:
    """Refuse, without reading it, a file too small for a digit and a space in each field."""
    fields = len(header.index_names) + len(_FIELDS[header.field][0])
    if 2 * fields * header.entry_count > size:
        raise ValueError(
            f"line {header.line_count} promises {header.entry_count} entries, "
            f"more than a file of {size} bytes can hold"
        )


def _count_entries(header: _Header, body: bytes) -> int:
    """Count the entries, which must be well-formed and one to a line."""
    value_syntax, value_names = _FIELDS[header.field]
    fields = [_UNSIGNED] * len(header.index_names) + value_syntax
    entry = re.compile(rb"[ \t]*" + rb"[ \t]+".join(fields) + rb"[ \t]*\n", re.IGNORECASE)

    # With every digit made 0, a million lines fall into a few hundred forms, each checked once.
    forms = Counter(io.BytesIO(body.translate(_DIGITS_TO_ZERO)))
    entry_count = 0
    for form, count in forms.items():
        if entry.fullmatch(form):
            entry_count += count
        elif form.strip(b" \t\n"):
            number, line = next(
                (number, line)
                for number, line in enumerate(io.BytesIO(body), header.line_count + 1)
                if line.translate(_DIGITS_TO_ZERO) == form
            )
            expected = ", ".join(header.index_names + value_names)
            raise ValueError(f"line {number}: expected {expected}; found {quote(line.decode())}")
    return entry_count


def _check_count(header: _Header, entry_count: int) -> _Header:
    is_skew_array = header.symmetry == "skew-symmetric" and not header.index_names
    if is_skew_array and entry_count == header.entry_count + header.shape[0]:
        return replace(header, entry_count=entry_count, lists_zero_diagonal=True)
    if entry_count != header.entry_count:
        raise ValueError(
            f"line {header.line_count} promises {header.entry_count} entries, "
            f"but the file holds {entry_count}"
        )
    return header


def _parse_entries(header: _Header, body: bytes) -> Any:
    """Return the entries in the file's order: a coo_array, or one dense column."""
    if header.index_names:
        layout, sizes = "coordinate", f"{header.shape[0]} {header.shape[1]} {header.entry_count}"
    else:
        layout, sizes = "array", f"{header.entry_count} 1" if header.entry_count else "1 0"
    body = body.translate(_FORTRAN_EXPONENT, delete=b"+")  # SciPy reads neither 1D3 nor +1
    if len(header.index_names) == 1:
        body = re.sub(rb"(?m)^[ \t]*\d+", rb"\g<0> 1", body)  # a vector is column 1
    padding = "%\n" * (header.line_count - 2)  # keeps the line numbers in SciPy's errors right
    start = f"%%MatrixMarket matrix {layout} {header.field} general\n{padding}{sizes}\n"
    try:
        return scipy.io.mmread(io.BytesIO(start.encode() + body), spmatrix=False)
    except ValueError as error:
        if not (found := re.match(r"Line (\d+): (Row|Column) index out of bounds", str(error))):
            raise
        axis, size = found[2].lower(), header.shape[found[2] == "Column"]
        raise ValueError(
            f"line {found[1]}: the {axis} is not between 1 and {size}; indices count from 1"
        ) from None


def _check_range(header: _Header, body: bytes, values: NDArray[Any]) -> None:
    """Refuse values that overflowed as they were read, or that will when they are mirrored."""
    for number, line in _entry_lines(header, body, np.isinf(values)):
        for word in line.translate(_FORTRAN_EXPONENT).lower().split():
            if b"inf" not in word and math.isinf(float(word)):
                raise ValueError(f"line {number}: {quote(line.decode())} overflows float64")
    if header.symmetry == "skew-symmetric" and header.field == "integer":
        for number, _ in _entry_lines(header, body, values == -(2**63)):
            raise ValueError(f"line {number}: the negated value overflows int64")


def _mirror_sparse(header: _Header, body: bytes, entries: Any) -> Any:
    for number, line in _entry_lines(header, body, find_mirror_images(*entries.coords)):
        raise ValueError(
            f"line {number}: {quote(line.decode())} mirrors an earlier entry, but a "
            f"{header.symmetry} file stores one triangle; if it has both, label it 'general'"
        )
    return mirror_entries(entries, header.symmetry)


def _drop_zero_diagonal(header: _Header, body: bytes, values: NDArray[Any]) -> NDArray[Any]:
    on_diagonal = np.equal(*np.triu_indices(header.shape[0]))
    for number, line in _entry_lines(header, body, on_diagonal & (values != 0)):
        raise ValueError(
            f"line {number}: the file has enough entries to list the diagonal, which is 0 in a "
            f"skew-symmetric matrix; found {quote(line.decode())}"
        )
    return values[~on_diagonal]


def _arrange_dense(header: _Header, values: NDArray[Any]) -> NDArray[Any]:
    if header.symmetry == "general":
        return np.ascontiguousarray(values.reshape(header.shape, order="F"))
    # The file lists the lower triangle by columns, which is the upper one's order by rows.
    upper = np.triu(np.ones(header.shape, dtype=bool), int(header.symmetry == "skew-symmetric"))
    matrix = np.zeros(header.shape, dtype=values.dtype)
    matrix[upper] = mirror_values(values, header.symmetry)
    matrix.T[upper] = values
    return matrix


def _entry_lines(
    header: _Header, body: bytes, chosen: NDArray[np.bool_]
) -> Iterator[tuple[int, bytes]]:
    """Yield the line number and text of each entry that the mask chooses."""
    if chosen.any():
        lines = enumerate(io.BytesIO(body), header.line_count + 1)
        yield from compress(((number, line) for number, line in lines if line.strip()), chosen)
