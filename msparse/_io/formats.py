"""Choosing the reader for a matrix file by how it starts, or else by the end of its name."""

import os
import re
import stat
from collections.abc import Callable
from pathlib import PurePath
from typing import TypeAlias

import numpy as np
from scipy.sparse import sparray

from msparse._io import containers, matlab, rutherford_boeing
from msparse._io.containers import Stream, decompressed, is_tar, plain_name
from msparse._io.matrix_market.header import has_banner
from msparse._io.matrix_market.reader import read_matrix_market

_Reader: TypeAlias = Callable[[Stream], sparray | np.ndarray]

_START = 1024
_COSTLY_TO_SKIP = 2**24  # bytes; a compressed archive must inflate a member to skip it
# MATLAB's version 4 has no signature. These are a variable's type, shape, complex flag and name.
_MATLAB_4_LITTLE_ENDIAN = rb"[\x00-\x34]\0{3}.{8}[\0\x01]\0{3}[\x02-\x40]\0{3}[A-Za-z]"
_MATLAB_4_BIG_ENDIAN = rb"\0\0[\x03\x04].{9}\0{3}[\0\x01]\0{3}[\x02-\x40][A-Za-z]"
_IN_MATLAB = "load it in MATLAB and save it with -v7"
_IN_OCTAVE = "load it in Octave and save it with -v7"
# Formats that are not read, but recognised so that the message can say what to do.
_FOREIGN = {
    rb"MATLAB 7\.3|MATLAB .{505}\x89HDF": f"a MATLAB v7.3 file, which is HDF5: {_IN_MATLAB}",
    _MATLAB_4_LITTLE_ENDIAN + b"|" + _MATLAB_4_BIG_ENDIAN: (
        f"a MATLAB v4 file: {_IN_MATLAB}, or use scipy.io.loadmat and from_scipy"
    ),
    rb"# Created by Octave|\s*# name: \w+\s+# type: ": f"in Octave's text format: {_IN_OCTAVE}",
    rb"Octave-1-[LB]": f"in Octave's binary format: {_IN_OCTAVE}",
    rb"\x89HDF": f"HDF5: read its arrays with h5py, or if it is Octave's, {_IN_OCTAVE}",
    rb"\x93NUMPY": "one dense NumPy array: read it with numpy.load",
    rb"PK\x03\x04": "a zip archive: extract it, or if it is NumPy's, end its name in .npz",
    rb"\xfd7zXZ\0": "compressed with xz: unpack it first",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it first",
    rb"\x1f\x9d": "compressed with Unix compress: unpack it first",
    rb"\x1f\x8b\x08|BZh\d1AY": "compressed twice: unpack it once first",
}


def read_matrix(file: Stream, path: PurePath) -> sparray | np.ndarray:
    status = os.fstat(file.fileno())
    with decompressed(file) as content:
        start = content.peek(_START)
        reader = _reader_by_start(start)
        if not reader and (is_tar(start) or plain_name(path).suffix.lower() == ".tar"):
            return _read_archive(content)
        reader = reader or _reader_by_name(path) or read_matrix_market
        if reader is read_matrix_market and content is file and stat.S_ISREG(status.st_mode):
            return read_matrix_market(file, status.st_size)
        return reader(content)


def _read_archive(file: Stream) -> sparray | np.ndarray:
    with containers.open_archive(file) as archive:
        members = {}
        for path, member in containers.files_in(archive):
            if _reader_by_name(path):
                members[path] = member
                if member.size > _COSTLY_TO_SKIP:
                    with containers.open_member(archive, member) as content:
                        _refuse_junk(content.peek(_START))
        path = containers.choose_matrix(members)
        with (
            containers.open_member(archive, members[path]) as packed,
            decompressed(packed) as content,
        ):
            reader = _reader_by_start(content.peek(_START)) or _reader_by_name(path)
            return (reader or read_matrix_market)(content)


def _refuse_junk(start: bytes) -> None:
    """Raise for an unknown format. A foreign one passes: it may be compressed, or never be read."""
    if not (_foreign_format(start) or _reader_by_start(start)):
        raise ValueError("the file starts like no Matrix Market, MATLAB or Rutherford-Boeing file")


def _foreign_format(start: bytes) -> str | None:
    """What a file that starts like this is, and the remedy."""
    for signature, description in _FOREIGN.items():
        if re.match(signature, start, re.DOTALL):
            return description
    return None


def _reader_by_start(start: bytes) -> _Reader | None:
    if is_tar(start):  # or the text of its first member could pass for a header
        return None
    if has_banner(start):
        return read_matrix_market
    if matlab.has_header(start):
        return matlab.read_matlab
    if rutherford_boeing.has_header(start):
        return rutherford_boeing.read_rutherford_boeing
    if description := _foreign_format(start):
        raise ValueError(f"the file is {description}")
    return None


def _reader_by_name(path: PurePath) -> _Reader | None:
    suffix = plain_name(path).suffix.lower()
    if re.fullmatch(rf"\.(rb|hb|{rutherford_boeing.TYPE})", suffix):
        return rutherford_boeing.read_rutherford_boeing
    return {".mtx": read_matrix_market, ".mat": matlab.read_matlab}.get(suffix)
