"""The .npz archives of msparse, which docs/files.md specifies, and those of SciPy.

The sizes that an archive declares are checked before anything is allocated.

Every version that was ever written must stay readable. To change the format, raise the version,
keep the old reader, and add the new version's files under tests/data.
"""

from __future__ import annotations

import io
import math
import os
import zipfile
from typing import IO, TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.lib import format as npy

from msparse._base import dtypes
from msparse._base.arrays import Array
from msparse._base.imports import scipy
from msparse._base.memory import require_memory
from msparse._exchange.scipy_arrays import check_compressed
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse.classes import COOTensor, CSRTensor, RowTensor

if TYPE_CHECKING:
    from scipy.sparse import sparray

AnyTensor: TypeAlias = Tensor | CSRTensor | COOTensor | RowTensor

_VERSION = 1
_INTEGER_ARRAYS = {"shape", "indices", "indptr", "offsets", "row", "col", "coords"}
_VALUE_ARRAYS = {"data", "values"}
_SMALL_ARRAYS = {"msparse_version", "layout", "format", "shape", "_is_array"}
_SMALL = 2**14  # bytes, which is also more than NumPy allows in a header
_GREATEST_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


def write_tensor(file: IO[bytes], tensor: AnyTensor) -> None:
    layout, arrays = _take_apart(tensor)
    if layout in ("csr", "coo") and tensor.ndim == 2:
        arrays = _also_for_scipy(layout, arrays)
    # Damage can hide the end of a zip's directory, so an array that is never optional goes last.
    shape = np.array(tensor.shape, np.int64)
    np.savez(file, msparse_version=np.int64(_VERSION), layout=layout, **arrays, shape=shape)


def _take_apart(tensor: AnyTensor) -> tuple[str, dict[str, Array]]:
    """The name of the tensor's layout, and its arrays."""
    if isinstance(tensor, Tensor):
        return "dense", {"values": tensor.asnumpy()}
    arrays = {"indices": tensor.indices.asnumpy(), "values": tensor.values.asnumpy()}
    if isinstance(tensor, CSRTensor):
        return "csr", {"indptr": tensor.indptr.asnumpy(), **arrays}
    return "coo" if isinstance(tensor, COOTensor) else "row", arrays


def _also_for_scipy(layout: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Add what scipy.sparse.load_npz reads, and drop the arrays that this only repeats."""
    indices, values = arrays["indices"], arrays["values"]
    data = values.astype(dtypes.arithmetic_dtype(values.dtype), copy=False)  # SciPy has no float16
    arrays = arrays | {"format": layout.encode(), "_is_array": True, "data": data.reshape(-1)}
    if values.ndim == 2:  # SciPy has no dense axes, so it gets each number of each row
        entries, columns = np.divmod(np.arange(values.size), values.shape[1])
        return arrays | {"row": indices[entries, 0], "col": columns}
    if data is values:
        del arrays["values"]
    if layout == "coo":
        arrays["row"], arrays["col"] = arrays.pop("indices").T
    return arrays


def read_npz(file: IO[bytes]) -> AnyTensor | sparray:
    """The tensor that `write_tensor` wrote, or the matrix that scipy.sparse.save_npz did."""
    with _open_archive(file) as archive:
        if _has_array(archive, "msparse_version"):
            return _read_tensor(archive)
        return _read_scipy_matrix(archive, file)


def _read_tensor(archive: zipfile.ZipFile) -> AnyTensor:
    _check_version(_read_array(archive, "msparse_version", ndim=0).item())
    _check_arrays(archive)
    layout = _read_array(archive, "layout", ndim=0).item()
    shape = tuple(_read_array(archive, "shape", ndim=1).tolist())
    is_in_data = _has_array(archive, "data") and not _has_array(archive, "values")
    values = Tensor.from_numpy(_read_array(archive, "data" if is_in_data else "values"))
    match layout:
        case "csr":
            indptr, indices = _read_array(archive, "indptr"), _read_array(archive, "indices")
            return CSRTensor(indptr, indices, values, shape)
        case "coo":
            return COOTensor(_read_positions(archive), values, shape)
        case "row":
            return RowTensor(_read_array(archive, "indices"), values, shape)
        case "dense" if values.shape == shape:
            return values
        case "dense":
            raise ValueError(f"values must have shape {shape}, not {values.shape}")
    raise ValueError(f"the layout is {layout!r}, not one of dense, csr, coo, row")


def _check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"'msparse_version' must be a positive integer, not {version!r}")
    if version > _VERSION:
        raise ValueError(
            f"the file has format version {version}, but this release reads only up to "
            f"version {_VERSION}: upgrade msparse"
        )


def _read_positions(archive: zipfile.ZipFile) -> np.ndarray:
    if _has_array(archive, "indices") or not _has_array(archive, "row"):
        return _read_array(archive, "indices")
    rows, columns = _read_array(archive, "row", ndim=1), _read_array(archive, "col", ndim=1)
    if len(rows) != len(columns):
        raise ValueError(f"'row' has {len(rows)} items, but 'col' has {len(columns)}")
    return np.stack([rows, columns]).T


def _read_scipy_matrix(archive: zipfile.ZipFile, file: IO[bytes]) -> sparray:
    """A matrix that is safe to convert: SciPy would load bad indices, and then follow them."""
    if not all(_has_array(archive, name) for name in ("format", "shape", "data")):
        raise ValueError(
            "the archive holds no sparse matrix from scipy.sparse.save_npz, "
            "and no tensor from msparse.save"
        )
    _check_arrays(archive)
    if _has_array(archive, "offsets"):
        _check_offsets(archive)

    file.seek(0)
    matrix = scipy.sparse.load_npz(file)  # never unpickles, and checks COO indices itself
    if matrix.ndim != 2:
        raise ValueError(f"expected a matrix, found a sparse array of shape {matrix.shape}")
    if matrix.format in ("csr", "csc", "bsr"):
        check_compressed(matrix)
    return matrix


def _check_offsets(archive: zipfile.ZipFile) -> None:
    """Refuse diagonals so far outside the matrix that SciPy's index type would wrap around."""
    farthest = max(map(abs, _read_array(archive, "offsets").ravel().tolist()), default=0)
    longest_side = max(_read_array(archive, "shape", ndim=1).tolist())
    if farthest > max(longest_side, 2**30):
        raise ValueError(f"a diagonal at distance {farthest} lies far outside the matrix")


def _open_archive(file: IO[bytes]) -> zipfile.ZipFile:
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


def _check_arrays(archive: zipfile.ZipFile) -> None:
    """Check each array's type and size, and that all fit in memory."""
    for member in archive.infolist():
        _check_header(archive, member)
    require_memory(sum(member.file_size for member in archive.infolist()), "the .npz arrays")


def _has_array(archive: zipfile.ZipFile, name: str) -> bool:
    return f"{name}.npy" in archive.namelist()


def _read_array(archive: zipfile.ZipFile, name: str, ndim: int | None = None) -> np.ndarray:
    if not _has_array(archive, name):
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
