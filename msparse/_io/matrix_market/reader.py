"""A strict Matrix Market reader.

SciPy's parser is fast but trusting: it drops whatever follows the start of a number, and crashes
on NUL bytes, empty arrays and an unfinished last line. So it only ever gets checked entries under
a plain "general" header, and symmetry is applied here.
"""

from __future__ import annotations

import io
import itertools
import math
import re
from collections.abc import Iterator
from typing import IO, NoReturn

import numpy as np
from scipy.io import mmread
from scipy.sparse import coo_array

from msparse._io.containers import Stream
from msparse._io.matrix_market.header import CUT_LINE, FIELDS, UNSIGNED, Header, read_header
from msparse._io.messages import quote
from msparse._io.symmetry import find_mirror_images, mirror_entries, mirror_values
from msparse._io.text import LONGEST_LINE, Gap, as_text, overlong
from msparse.kernels_cpu.line_forms import count_forms

_FORTRAN_EXPONENT = bytes.maketrans(b"dD", b"ee")
_UNKNOWN_TO_SCIPY = re.compile(rb"[dD]|(?<![eE])\+")  # SciPy reads neither 1D3 nor +1
_NEGATIVE_ZERO = re.compile(rb"-[0.]++(?!\d)")
_PIECE_CHARACTERS = 1 << 19  # few enough to stay in the cache


def read_matrix_market(file: Stream, size: int | None = None) -> coo_array | np.ndarray:
    """The matrix of a coordinate or an array file, whose `size` in bytes may be known."""
    with as_text(file) as text:
        header = read_header(text)
        if size is not None:
            _check_room(header, size)
        body = _Body(header, text)
        entries = body.parse()
    if header.index_names:
        return _full_sparse(header, body, entries)
    return _full_dense(header, body, entries.ravel())


def _check_room(header: Header, size: int) -> None:
    """Refuse, without reading it, a file too small for a digit and a space in each field."""
    fields = len(header.index_names) + len(FIELDS[header.field][0])
    if 2 * fields * header.entry_count > size:
        raise ValueError(
            f"line {header.line_count} promises {header.entry_count} entries, "
            f"more than a file of {size} bytes can hold"
        )


def _check_range(header: Header, body: _Body, values: np.ndarray) -> None:
    """Refuse values that overflowed as they were read, or that will when they are mirrored."""
    for number, line in body.entry_lines(np.isinf(values)):
        for word in line.translate(_FORTRAN_EXPONENT).lower().split():
            if b"inf" not in word and math.isinf(float(word)):
                raise ValueError(f"line {number}: {quote(line.decode())} overflows float64")
    if header.symmetry == "skew-symmetric" and header.field == "integer":
        body.refuse(values == -(2**63), "the negated value overflows int64")


def _full_sparse(header: Header, body: _Body, entries: coo_array) -> coo_array:
    _check_range(header, body, entries.data)
    if header.symmetry == "general":
        return entries
    body.refuse(
        find_mirror_images(*entries.coords),
        f"{{line}} mirrors an earlier entry, but a {header.symmetry} file stores one triangle; "
        "if it has both, label it 'general'",
    )
    return mirror_entries(entries, header.symmetry)


def _full_dense(header: Header, body: _Body, values: np.ndarray) -> np.ndarray:
    _check_range(header, body, values)
    if values.dtype.kind in "fc":
        body.restore_negative_zeros(values.view(np.float64))
    if header.symmetry == "general":
        return np.ascontiguousarray(values.reshape(header.shape, order="F"))
    if len(values) > header.entry_count:
        on_diagonal = np.equal(*np.triu_indices(header.shape[0]))
        body.refuse(
            on_diagonal & (values != 0),
            "the file has enough entries to list the diagonal, which is 0 in a skew-symmetric "
            "matrix; found {line}",
        )
        values = values[~on_diagonal]
    # The file lists the lower triangle by columns, which is the upper one's order by rows.
    upper = np.triu(np.ones(header.shape, dtype=bool), int(header.symmetry == "skew-symmetric"))
    matrix = np.zeros(header.shape, dtype=values.dtype)
    matrix[upper] = mirror_values(values, header.symmetry)
    matrix.T[upper] = values
    return matrix


class _Body:
    """The lines after the header. A piece is checked while SciPy's threads parse the one before."""

    def __init__(self, header: Header, text: IO[str]) -> None:
        self._header, self._entry_count = header, 0
        self._pieces: list[bytes] = []  # those read so far, for messages
        self._unread = self._checked_pieces(text)

    def parse(self) -> coo_array | np.ndarray:
        """Return the entries in the file's order: a coo_array, or one dense column."""
        header, pieces = self._header, self._unread
        if header.index_names:
            rows, columns = header.shape
            layout, sizes = "coordinate", f"{rows} {columns} {header.entry_count}"
        else:
            pieces = iter(list(pieces))  # to learn the count
            layout, sizes = "array", f"{self._entry_count} 1" if self._entry_count else "1 0"
        padding = "%\n" * (header.line_count - 2)  # keeps the line numbers in SciPy's errors right
        start = f"%%MatrixMarket matrix {layout} {header.field} general\n{padding}{sizes}\n"
        stream = _PiecesAsFile(start.encode(), pieces)
        try:
            entries = mmread(stream, spmatrix=False)
        except Exception as error:
            stream.finish()  # our own checks name the cause better
            _explain(error, header)
        stream.finish()
        return entries

    def entry_lines(self, chosen: np.ndarray) -> Iterator[tuple[int, bytes]]:
        """Yield the line number and text of each entry that the mask chooses."""
        if chosen.any():
            yield from itertools.compress(self._filled_lines(), chosen)

    def refuse(self, is_invalid: np.ndarray, cause: str) -> None:
        """Raise ValueError if the mask chooses an entry. `{line}` in `cause` quotes the first."""
        if found := next(self.entry_lines(is_invalid), None):
            number, line = found
            raise ValueError(f"line {number}: {cause.format(line=quote(line.decode()))}")

    def restore_negative_zeros(self, numbers: np.ndarray) -> None:
        """SciPy adds an array file's numbers to 0, which loses the sign of -0."""
        if not numbers.all() and any(map(_NEGATIVE_ZERO.search, self._pieces)):
            is_negative = np.concatenate(list(map(_starts_with_minus, self._pieces)))
            numbers[is_negative & (numbers == 0)] = -0.0

    def _filled_lines(self) -> Iterator[tuple[int, bytes]]:
        lines = itertools.chain.from_iterable(map(io.BytesIO, self._pieces))
        numbered = enumerate(lines, self._header.line_count + 1)
        return ((number, line) for number, line in numbered if line.strip(b" \t\n"))

    def _checked_pieces(self, text: IO[str]) -> Iterator[bytes]:
        """Whole lines, without comments, in a form that SciPy reads correctly."""
        header, gap, counts = self._header, Gap(), self._allowed_counts()
        while characters := text.read(_PIECE_CHARACTERS):
            rest_of_line = text.readline(LONGEST_LINE + 1)
            if len(rest_of_line) > LONGEST_LINE:
                read = sum(piece.count(b"\n") for piece in self._pieces) + characters.count("\n")
                raise overlong(header.line_count + read + 1)
            piece = (characters + rest_of_line).encode()
            if not piece.endswith(b"\n"):
                if header.has_whole_lines and piece.rpartition(b"\n")[2].strip():
                    raise ValueError(CUT_LINE)
                piece += b"\n"
            if b"%" in piece:
                piece = re.sub(rb"(?m)^[ \t]*%.*", b"", piece)
            self._pieces.append(piece)
            if piece.isspace():
                gap.widen(piece.count(b"\n"), len(characters) + len(rest_of_line))
            else:
                gap = Gap()
            if any(map(_UNKNOWN_TO_SCIPY.search, self._checked_forms(piece))):
                piece = piece.translate(_FORTRAN_EXPONENT, delete=b"+")
            if len(header.index_names) == 1:
                piece = re.sub(rb"(?m)^[ \t]*\d+", rb"\g<0> 1", piece)  # a vector is column 1
            yield piece
            if self._entry_count > counts[-1] and text.read(1):
                raise self._miscount(f"at least {self._entry_count}")
        if self._entry_count not in counts:
            raise self._miscount(str(self._entry_count))

    def _checked_forms(self, piece: bytes) -> list[bytes]:
        """Count and check the entries, and return their forms.

        Lines that differ only in their digits have one form, so a piece has few to check.
        """
        value_syntax, value_names = FIELDS[self._header.field]
        fields = [UNSIGNED] * len(self._header.index_names) + value_syntax
        entry = re.compile(rb"[ \t]*" + rb"[ \t]+".join(fields) + rb"[ \t]*\n", re.IGNORECASE)
        forms = {form: count for form, count in count_forms(piece).items() if form.strip(b" \t\n")}
        if not all(map(entry.fullmatch, forms)):
            number, line = next(
                each for each in self._filled_lines() if not entry.fullmatch(each[1])
            )
            expected = ", ".join(self._header.index_names + value_names)
            raise ValueError(f"line {number}: expected {expected}; found {quote(line.decode())}")
        self._entry_count += sum(forms.values())
        return list(forms)

    def _allowed_counts(self) -> tuple[int, int]:
        header = self._header
        is_skew_array = header.symmetry == "skew-symmetric" and not header.index_names
        zero_diagonal = header.shape[0] if is_skew_array else 0  # which MATLAB lists
        return header.entry_count, header.entry_count + zero_diagonal

    def _miscount(self, held: str) -> ValueError:
        line, promised = self._header.line_count, self._header.entry_count
        return ValueError(f"line {line} promises {promised} entries, but the file holds {held}")


class _PiecesAsFile:
    """What SciPy reads. An error ends it early, since it must not pass through SciPy's C++."""

    def __init__(self, start: bytes, pieces: Iterator[bytes]) -> None:
        self._piece, self._pieces = io.BytesIO(start), pieces
        self._error: BaseException | None = None

    def read(self, size: int) -> bytes:
        if content := self._piece.read(size):
            return content
        try:
            self._piece = io.BytesIO(next(self._pieces, b""))
        except BaseException as error:
            self._error = error
        return self._piece.read(size)

    def finish(self) -> None:
        """Raise the error that ended the file, or that lies in what is left of it."""
        if self._error:
            raise self._error
        for _ in self._pieces:
            pass


def _starts_with_minus(text: bytes) -> np.ndarray:
    """For each word of `text`, whether it starts with a minus."""
    codes = np.frombuffer(b" " + text, np.uint8)
    is_blank = codes <= ord(" ")
    return codes[1:][is_blank[:-1] & ~is_blank[1:]] == ord("-")


def _explain(error: Exception, header: Header) -> NoReturn:
    if not (found := re.match(r"Line (\d+): (Row|Column) index out of bounds", str(error))):
        raise error
    axis, size = found[2].lower(), header.shape[found[2] == "Column"]
    raise ValueError(
        f"line {found[1]}: the {axis} is not between 1 and {size}; indices count from 1"
    ) from None
