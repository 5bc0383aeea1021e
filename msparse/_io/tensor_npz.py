"""msparse's own archives, which docs/files.md specifies.

Every version that was ever written must stay readable. To change the format, raise the version,
keep the old reader, and add the new version's files under tests/data.
"""

import zipfile
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from msparse._base import dtypes
from msparse._io.npz import check_arrays, has_array, read_array
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse.coo import COOTensor
from msparse._tensors.sparse.csr import CSRTensor
from msparse._tensors.sparse.row import RowTensor

AnyTensor: TypeAlias = Tensor | CSRTensor | COOTensor | RowTensor
_Arrays: TypeAlias = dict[str, Any]

_VERSION = 1


def write_tensor(file: IO[bytes], tensor: AnyTensor) -> None:
    layout, arrays = _take_apart(tensor)
    if layout in ("csr", "coo") and tensor.ndim == 2:
        arrays = _also_for_scipy(layout, arrays)
    # Damage can hide the end of a zip's directory, so an array that is never optional goes last.
    shape = np.array(tensor.shape, np.int64)
    np.savez(file, msparse_version=np.int64(_VERSION), layout=layout, **arrays, shape=shape)


def _take_apart(tensor: AnyTensor) -> tuple[str, _Arrays]:
    if isinstance(tensor, Tensor):
        return "dense", {"values": tensor.asnumpy()}
    arrays = {"indices": tensor.indices.asnumpy(), "values": tensor.values.asnumpy()}
    if isinstance(tensor, CSRTensor):
        return "csr", {"indptr": tensor.indptr.asnumpy(), **arrays}
    return "coo" if isinstance(tensor, COOTensor) else "row", arrays


def _also_for_scipy(layout: str, arrays: _Arrays) -> _Arrays:
    """Add what scipy.sparse.load_npz reads, and drop the arrays that this only repeats."""
    indices, values = arrays["indices"], arrays["values"]
    data = values.astype(dtypes.arithmetic_dtype(values.dtype), copy=False)  # it has no float16
    arrays = arrays | {"format": layout.encode(), "_is_array": True, "data": data.reshape(-1)}
    if values.ndim == 2:  # SciPy has no dense axes, so it gets each number of each row
        entries, columns = np.divmod(np.arange(values.size), values.shape[1])
        return arrays | {"row": indices[entries, 0], "col": columns}
    if data is values:
        del arrays["values"]
    if layout == "coo":
        arrays["row"], arrays["col"] = arrays.pop("indices").T
    return arrays


def holds_tensor(archive: zipfile.ZipFile) -> bool:
    return has_array(archive, "msparse_version")


def read_tensor(archive: zipfile.ZipFile) -> AnyTensor:
    _check_version(read_array(archive, "msparse_version", ndim=0).item())
    check_arrays(archive)
    layout = read_array(archive, "layout", ndim=0).item()
    shape = tuple(read_array(archive, "shape", ndim=1).tolist())
    is_in_data = has_array(archive, "data") and not has_array(archive, "values")
    values = Tensor.from_numpy(read_array(archive, "data" if is_in_data else "values"))
    match layout:
        case "csr":
            indptr, indices = read_array(archive, "indptr"), read_array(archive, "indices")
            return CSRTensor(indptr, indices, values, shape)
        case "coo":
            return COOTensor(_read_positions(archive), values, shape)
        case "row":
            return RowTensor(read_array(archive, "indices"), values, shape)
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


def _read_positions(archive: zipfile.ZipFile) -> NDArray[Any]:
    if has_array(archive, "indices") or not has_array(archive, "row"):
        return read_array(archive, "indices")
    rows, columns = read_array(archive, "row", ndim=1), read_array(archive, "col", ndim=1)
    if len(rows) != len(columns):
        raise ValueError(f"'row' has {len(rows)} items, but 'col' has {len(columns)}")
    return np.stack([rows, columns]).T
