"""Choosing the reader for a matrix file by how it starts, or else by the end of its name."""

import os
import re
import stat
from collections.abc import Callable
from pathlib import PurePath
from typing import IO, Any, TypeAlias

from msparse._io import matlab, rutherford_boeing, tar
from msparse._io.compression import decompressed, plain_name
from msparse._io.foreign import describe_foreign
from msparse._io.matrix_market import read_matrix_market
from msparse._io.matrix_market.header import has_banner

_Reader: TypeAlias = Callable[[IO[bytes]], Any]

_START = 1024
_COSTLY_TO_PASS = 2**24  # bytes of a member, all of which a compressed archive has to inflate


def read_matrix(file: Any, path: PurePath) -> Any:
    """Return a SciPy sparse array or an ndarray."""
    status = os.fstat(file.fileno())
    with decompressed(file) as content:
        start = content.peek(_START)
        reader = _reader_by_start(start)
        if not reader and (tar.has_header(start) or plain_name(path).suffix.lower() == ".tar"):
            return _read_archive(content)
        reader = reader or _reader_by_name(path) or read_matrix_market
        if reader is read_matrix_market and content is file and stat.S_ISREG(status.st_mode):
            return read_matrix_market(file, status.st_size)
        return reader(content)


def _read_archive(file: IO[bytes]) -> Any:
    with tar.open_archive(file) as archive:
        members = {}
        for path, member in tar.files_in(archive):
            if _reader_by_name(path):
                members[path] = member
                if member.size > _COSTLY_TO_PASS:
                    with tar.open_member(archive, member) as content:
                        _refuse_junk(content)
        path = tar.choose_matrix(members)
        with tar.open_member(archive, members[path]) as packed, decompressed(packed) as content:
            reader = _reader_by_start(content.peek(_START)) or _reader_by_name(path)
            return (reader or read_matrix_market)(content)


def _refuse_junk(file: Any) -> None:
    """A member in a foreign format passes, as it may be compressed, or not the one to be read."""
    start = file.peek(_START)
    if not (describe_foreign(start) or _reader_by_start(start)):
        raise ValueError("the file starts like no Matrix Market, MATLAB or Rutherford-Boeing file")


def _reader_by_start(start: bytes) -> _Reader | None:
    if tar.has_header(start):  # which the text of its first member follows
        return None
    if has_banner(start):
        return read_matrix_market
    if matlab.has_header(start):
        return matlab.read_matlab
    if rutherford_boeing.has_header(start):
        return rutherford_boeing.read_rutherford_boeing
    if description := describe_foreign(start):
        raise ValueError(description)
    return None


def _reader_by_name(path: PurePath) -> _Reader | None:
    suffix = plain_name(path).suffix.lower()
    if re.fullmatch(rf"\.(rb|hb|{rutherford_boeing.TYPE})", suffix):
        return rutherford_boeing.read_rutherford_boeing
    return {".mtx": read_matrix_market, ".mat": matlab.read_matlab}.get(suffix)
