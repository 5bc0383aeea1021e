"""Zip archives of NumPy arrays, whose promises are checked before anything is allocated."""

import io
import math
import os
import zipfile
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from msparse._base.memory import require_memory

_INTEGER_ARRAYS = {"shape", "indices", "indptr", "offsets", "row", "col", "coords"}
_VALUE_ARRAYS = {"data", "values"}
_SMALL_ARRAYS = {"msparse_version", "layout", "format", "shape", "_is_array"}
_SMALL = 2**14  # bytes, which is also more than NumPy allows in a header
_GREATEST_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


def open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    """The archive, if the file is large enough for the members that it lists."""
    size = file.seek(0, os.SEEK_END)
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise ValueError(f"the file is truncated, damaged or no .npz archive ({error})") from None
    for member in archive.infolist():
        packed = min(member.compress_size, size - member.header_offset)
        expansion = _GREATEST_EXPANSION.get(member.compress_type)
        if not expansion:  # zipfile would inflate it without limit, even to read its first byte
            raise ValueError(
                f"{_name_of(member)!r} is damaged, or packed by a method that NumPy does not use: "
                "zip the arrays with deflate"
            )
        if member.file_size > packed * expansion:
            raise ValueError(
                f"{_name_of(member)!r} promises {member.file_size} bytes, "
                f"more than its part of a file of {size} bytes can hold"
            )
    return archive


def check_arrays(archive: zipfile.ZipFile) -> None:
    """Check each array's type and size, and that all fit in memory."""
    for member in archive.infolist():
        _check_header(archive, member)
    require_memory(sum(member.file_size for member in archive.infolist()), "the .npz arrays")


def has_array(archive: zipfile.ZipFile, name: str) -> bool:
    return f"{name}.npy" in archive.namelist()


def read_array(archive: zipfile.ZipFile, name: str, ndim: int | None = None) -> NDArray[Any]:
    if not has_array(archive, name):
        raise ValueError(f"the archive lacks the array {name!r}")
    member = archive.getinfo(f"{name}.npy")
    _check_header(archive, member)
    with archive.open(member) as stream:
        array = npy.read_array(stream, allow_pickle=False)
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name!r} must be {ndim}-D, not of shape {array.shape}")
    return array


def _name_of(member: zipfile.ZipInfo) -> str:
    return member.filename.removesuffix(".npy")


def _check_header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    name = _name_of(member)
    with archive.open(member) as stream:
        start = io.BytesIO(stream.read(_SMALL))
    is_version_1 = npy.read_magic(start) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(start)
    held = member.file_size - start.tell()
    if dtype.hasobject:
        raise ValueError(f"{name!r} holds pickled objects, which are never loaded")
    if name in _INTEGER_ARRAYS and dtype.kind not in "iu":
        raise ValueError(f"{name!r} must hold integers, not {dtype}")
    if name in _VALUE_ARRAYS and (dtype.kind not in "biufc" or dtype.char in "gG"):
        raise ValueError(f"values of type {dtype} are not supported")
    promised = math.prod(shape) * dtype.itemsize
    if promised != held:
        raise ValueError(f"{name!r} promises {promised} bytes, but holds {held}")
    if name in _SMALL_ARRAYS and held > _SMALL:
        raise ValueError(f"{name!r} should be a few bytes long, not {held}")
