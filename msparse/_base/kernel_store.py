"""Compiled kernels on disk: self-checking files, in a folder for each version of their source.

Loading a kernel runs its code. So only files that no stranger could have written are loaded.
"""

import contextlib
import functools
import hashlib
import importlib.resources
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import IO

import numba
import numpy as np

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_UNUSED_SECONDS = 30 * 24 * 3600
_ANY_DIGEST = "[0-9a-f]" * 32
_FILE_MODE, _FOLDER_MODE, _OTHERS_WRITE = 0o644, 0o755, 0o022
_USER = os.geteuid() if hasattr(os, "geteuid") else 0  # Windows gives every file the owner 0


def digest(*ingredients: object) -> str:
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()[:32]


class KernelStore:
    """The files of one back end. A file that is damaged, unreadable or unsafe counts as absent."""

    def __init__(self, package: str, user_folder: str, *compilers: object) -> None:
        self._package, self._user_folder = importlib.resources.files(package), user_folder
        python_abi = EXTENSION_SUFFIXES[0]  # not its build, which differs between base images
        self._compilers = python_abi, numba.__version__, np.__version__, *compilers
        self._source = b""
        with contextlib.suppress(OSError):
            # Read now: after an upgrade, a running process would save old kernels as new ones.
            self._source = b"".join(_sources(self._package))

    @functools.cached_property
    def folders(self) -> tuple[Path, ...]:
        """Where kernels are looked for. New ones go to the first folder that accepts them."""
        if not self._source:  # a frozen application has no source to tell its version by
            return ()
        if numba.config.CACHE_DIR:
            # The second root serves if the first belongs to another user.
            roots = [Path(numba.config.CACHE_DIR, name) for name in ("msparse", f"msparse-{_USER}")]
        else:
            roots = [Path(str(self._package), "__pycache__"), Path(self._user_folder)]
        version = digest(hashlib.sha256(self._source).digest(), self._compilers)
        return tuple(root / f"kernels-{version}" for root in roots)

    def read(self, file: str) -> bytes | None:
        for folder in self.folders:
            with contextlib.suppress(OSError):
                with (folder / file).open("rb") as stream:
                    _require_trusted(stream)
                    checksum, payload = stream.read(_CHECKSUM_BYTES), stream.read()
                if _checksum(folder / file, payload) == checksum:
                    _claim(folder, str(self._package))
                    return payload
        return None

    def write(self, file: str, payload: bytes) -> None:
        for folder in self.folders:
            with contextlib.suppress(OSError):
                make_folder(folder)
                _write_atomically(folder / file, _checksum(folder / file, payload) + payload)
                _claim(folder, str(self._package))
                return


def make_folder(folder: Path) -> None:
    """Make `folder` and its missing parents, writable only by their owner whatever the umask."""
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir(_FOLDER_MODE, exist_ok=True)


def _checksum(path: Path, payload: bytes) -> bytes:
    """A hash of the file's name and contents, so that one kernel cannot pass for another."""
    return hashlib.sha256(os.fsencode(f"{path.parent.name}/{path.name}") + payload).digest()


def _require_trusted(stream: IO[bytes]) -> None:
    """Raise unless only this user, root, or one who can edit msparse could write the file."""
    owners, forbidden = {_USER, 0}, _OTHERS_WRITE
    with contextlib.suppress(OSError):  # the source may be in a zip
        source = Path(__file__).stat()
        owners, forbidden = owners | {source.st_uid}, forbidden & ~source.st_mode
    status = os.fstat(stream.fileno())
    if status.st_uid not in owners or status.st_mode & forbidden:
        raise PermissionError(stream.name)


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


def _write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=_FILE_MODE)) as stream:
            _require_trusted(stream)  # some file systems ignore the mode
            stream.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@functools.cache
def _claim(folder: Path, package: str) -> None:
    """Mark `folder` as used by this installation, and prune those that nobody uses any more."""
    mark = f"{digest(sys.prefix, package)}.user"
    with contextlib.suppress(OSError):
        (folder / mark).touch(_FILE_MODE)
        for other in set(folder.parent.glob(f"kernels-{_ANY_DIGEST}")) - {folder}:
            # A folder without marks is not ours, whatever its name.
            if users := list(other.glob(f"{_ANY_DIGEST}.user")):
                (other / mark).unlink(missing_ok=True)
                uses = [user.stat().st_mtime for user in users if user.name != mark]
                if max(uses, default=0) < time.time() - _UNUSED_SECONDS:
                    shutil.rmtree(other, ignore_errors=True)
