"""Compiled kernels on disk, one self-checking file per specialisation.

Numba's own cache watches only the file that defines a kernel, shares an index between processes
that race on it, and raises on a damaged file. Here a file's path says exactly what it holds, and
any failure is a miss.
"""

import contextlib
import functools
import hashlib
import importlib.resources
import pickle
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_UNUSED_SECONDS = 30 * 24 * 3600


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


def _digest(*ingredients: object) -> str:
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()[:32]


_KERNELS = importlib.resources.files("msparse.kernels_cpu")
_SOURCES: list[bytes] = []
with contextlib.suppress(OSError):
    # Read now: after an upgrade, a running process would save its old kernels as the new ones.
    _SOURCES = list(_sources(_KERNELS))


@functools.cache
def folders() -> tuple[Path, ...]:
    """Where kernels are looked for. New ones go to the first folder that accepts them."""
    if not _SOURCES:  # as in a frozen application, whose kernels nothing tells from older ones
        return ()
    if numba.config.CACHE_DIR:
        roots = [Path(numba.config.CACHE_DIR, "msparse")]
    else:
        roots = [Path(str(_KERNELS), "__pycache__"), Path(AppDirs("msparse", False).user_cache_dir)]
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    version = _digest(hashlib.sha256(b"".join(_SOURCES)).digest(), versions)
    return tuple(root / f"kernels-{version}" for root in roots)


class DiskCache(NullCache):  # type: ignore[misc]
    """The cache interface of a Numba dispatcher, for the kernel of this name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in folders():
            with contextlib.suppress(Exception):
                content = (folder / self._file(signature, context.codegen())).read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    rtsys.initialize(context)  # Numba's cache loads its whole compiler here
                    _claim(folder)
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        for folder in folders():
            with contextlib.suppress(Exception):
                if not compiled.library.has_dynamic_globals:  # addresses within this process
                    payload = dumps(compiled._reduce())
                    path = folder / self._file(signature, compiled.codegen)
                    _write_atomically(path, hashlib.sha256(payload).digest() + payload)
                    _claim(folder)
                return

    def _file(self, signature: Any, codegen: Any) -> str:
        options = numba.config.BOUNDSCHECK, numba.config.OPT
        return f"{self._name}-{_digest(str(signature), codegen.magic_tuple(), options)}.nbc"


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@functools.cache
def _claim(folder: Path) -> None:
    """Mark `folder` as used by this installation, and prune those that nobody uses any more."""
    mark = f"{_digest(sys.prefix, str(_KERNELS))}.user"
    with contextlib.suppress(OSError):
        (folder / mark).touch()
        for path in folder.parent.glob("*.nbc"):  # the first release had no folders
            path.unlink()
        for other in set(folder.parent.glob("kernels-*")) - {folder}:
            (other / mark).unlink(missing_ok=True)
            uses = [user.stat().st_mtime for user in other.glob("*.user")]
            if max(uses, default=0) < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
