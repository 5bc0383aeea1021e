"""The entries of a Matrix Market file, checked on their way to SciPy's parser."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from msparse._base.imports import scipy
from msparse._io.matrix_market.header import CUT_LINE, FIELDS, UNSIGNED, Header
from msparse._io.messages import quote
from msparse._io.text import LONGEST_LINE, Gap, overlong
from msparse.kernels_cpu.line_forms import count_forms

FORTRAN_EXPONENT = bytes.maketrans(b"dD", b"ee")
_UNKNOWN_TO_SCIPY = re.compile(rb"[dD]|(?<![eE])\+")  # it reads neither 1D3 nor +1
_NEGATIVE_ZERO = re.compile(rb"-[0.]++(?!\d)")
_PIECE_CHARACTERS = 1 << 19  # few enough to stay in the cache


class Body:
    """The lines after the header. A piece is checked while SciPy's threads parse the one before."""

    def __init__(self, header: Header, text: IO[str]) -> None:
        self._header, self._entry_count = header, 0
        self._pieces: list[bytes] = []  # those read so far, for messages
        self._unread = self._checked_pieces(text)

    def parse(self) -> Any:
        """Return the entries in the file's order: a coo_array, or one dense column."""
        header, pieces = self._header, self._unread
        if header.index_names:
            layout, sizes = (
                "coordinate",
                f"{header.shape[0]} {header.shape[1]} {header.entry_count}",
            )
        else:
            pieces = iter(list(pieces))  # to learn the count
            layout, sizes = "array", f"{self._entry_count} 1" if self._entry_count else "1 0"
        padding = "%\n" * (header.line_count - 2)  # keeps the line numbers in SciPy's errors right
        start = f"%%MatrixMarket matrix {layout} {header.field} general\n{padding}{sizes}\n"
        stream = _Stream(start.encode(), pieces)
        try:
            entries = scipy.io.mmread(stream, spmatrix=False)
        except Exception as error:
            stream.finish()  # our own checks name the cause better
            _explain(error, header)
        stream.finish()
        return entries

    def entry_lines(self, chosen: NDArray[np.bool_]) -> Iterator[tuple[int, bytes]]:
        """Yield the line number and text of each entry that the mask chooses."""
        if chosen.any():
            yield from itertools.compress(self._filled_lines(), chosen)

    def restore_negative_zeros(self, numbers: NDArray[np.float64]) -> None:
        """SciPy adds an array file's numbers to 0, which loses the sign of -0."""
        if not numbers.all() and any(map(_NEGATIVE_ZERO.search, self._pieces)):
            is_negative = np.concatenate(list(map(_starts_with_minus, self._pieces)))
            numbers[is_negative & (numbers == 0)] = -0.0

    def _filled_lines(self) -> Iterator[tuple[int, bytes]]:
        lines = itertools.chain.from_iterable(map(io.BytesIO, self._pieces))
        numbered = enumerate(lines, self._header.line_count + 1)
        return ((number, line) for number, line in numbered if line.strip(b" \t\n"))

    def _checked_pieces(self, text: IO[str]) -> Iterator[bytes]:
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
                piece = piece.translate(FORTRAN_EXPONENT, delete=b"+")
            if len(header.index_names) == 1:
                piece = re.sub(rb"(?m)^[ \t]*\d+", rb"\g<0> 1", piece)  # a vector is column 1
            yield piece
            if self._entry_count > counts[-1] and text.read(1):
                raise self._miscount(f"at least {self._entry_count}")
        if self._entry_count not in counts:
            raise self._miscount(str(self._entry_count))

    def _checked_forms(self, piece: bytes) -> list[bytes]:
        """Count the entries, which must be well-formed. Their forms are few, and checked once."""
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


class _Stream:
    """Pieces as a file. An error ends it early, rather than pass through SciPy's C++."""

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


def _starts_with_minus(text: bytes) -> NDArray[np.bool_]:
    """One answer for each word."""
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
