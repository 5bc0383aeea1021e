"""Choosing the reader for a matrix file by the end of its name."""

import bz2
import gzip
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from msparse._io.matlab import read_matlab
from msparse._io.matrix_market import read_matrix_market
from msparse._io.matrix_market.header import has_banner
from msparse._io.rutherford_boeing import read_rutherford_boeing
from msparse._io.tar import read_tar

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_READERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".mtx": read_matrix_market,
    ".rb": read_rutherford_boeing,
    ".mat": read_matlab,
}


def read_matrix(file: Any, path: Path) -> Any:
    """Return a SciPy sparse array or an ndarray."""
    if path.suffix.lower() == ".tgz":
        path = path.with_suffix(".tar.gz")
    status = os.fstat(file.fileno())
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    if decompress := _DECOMPRESSORS.get(path.suffix.lower()):
        file, path, size = decompress(file), Path(path.stem), None

    suffix = path.suffix.lower()
    with file:
        try:
            if not has_banner(file.peek(1024)):  # Matrix Market may have any name, even A.mat
                if suffix == ".tar":
                    return read_tar(file, _READERS)
                if suffix in (".rb", ".mat"):
                    return _READERS[suffix](file)
            return read_matrix_market(file, size)
        except gzip.BadGzipFile:
            raise ValueError("the file is damaged, or not compressed with gzip") from None
