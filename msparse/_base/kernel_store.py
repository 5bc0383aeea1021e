"""Compiled kernels on disk: self-checking files, in a folder for each version of their source."""

import contextlib
import functools
import hashlib
import importlib.resources
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from pathlib import Path

import numba
import numpy as np

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_UNUSED_SECONDS = 30 * 24 * 3600


def digest(*ingredients: object) -> str:
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()[:32]


class KernelStore:
    """The files of one back end. A file that is damaged or cannot be read counts as absent."""

    def __init__(self, package: str, user_folder: str, *compilers: object) -> None:
        self._package, self._user_folder = importlib.resources.files(package), user_folder
        self._compilers = sys.version, numba.__version__, np.__version__, *compilers
        self._source = b""
        with contextlib.suppress(OSError):
            # Read now: after an upgrade, a running process would save old kernels as new ones.
            self._source = b"".join(_sources(self._package))

    @functools.cached_property
    def folders(self) -> tuple[Path, ...]:
        """Where kernels are looked for. New ones go to the first folder that accepts them."""
        if not self._source:  # as in a frozen application, whose version nothing tells
            return ()
        if numba.config.CACHE_DIR:
            roots = [Path(numba.config.CACHE_DIR, "msparse")]
        else:
            roots = [Path(str(self._package), "__pycache__"), Path(self._user_folder)]
        version = digest(hashlib.sha256(self._source).digest(), self._compilers)
        return tuple(root / f"kernels-{version}" for root in roots)

    def read(self, file: str) -> bytes | None:
        for folder in self.folders:
            with contextlib.suppress(OSError):
                content = (folder / file).read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    _claim(folder, str(self._package))
                    return payload
        return None

    def write(self, file: str, payload: bytes) -> None:
        for folder in self.folders:
            with contextlib.suppress(OSError):
                _write_atomically(folder / file, hashlib.sha256(payload).digest() + payload)
                _claim(folder, str(self._package))
                return


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@functools.cache
def _claim(folder: Path, package: str) -> None:
    """Mark `folder` as used by this installation, and prune those that nobody uses any more."""
    mark = f"{digest(sys.prefix, package)}.user"
    with contextlib.suppress(OSError):
        (folder / mark).touch()
        for path in folder.parent.glob("*.nbc"):  # the first release had no folders
            path.unlink()
        for other in set(folder.parent.glob("kernels-*")) - {folder}:
            (other / mark).unlink(missing_ok=True)
            uses = [user.stat().st_mtime for user in other.glob("*.user")]
            if max(uses, default=0) < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
