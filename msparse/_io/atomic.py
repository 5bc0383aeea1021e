"""Writing a file so that a failure leaves the old one as it was."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path`, or of what it links to, if the block succeeds."""
    try:
        is_special = path.exists() and not path.is_file()  # a pipe or a device must stay one
        with path.open("wb") if is_special else _draft_of(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:
        if error.errno is None:
            raise
        # The system's message would name the draft, or no file at all.
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextlib.contextmanager
def _draft_of(target: Path) -> Iterator[IO[bytes]]:
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if old and not os.access(target, os.W_OK):  # a rename checks only the folder's rights
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    mode = 0o600 if old else 0o666  # private until it has the old file's permissions
    draft = target.with_name(f".msparse-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                _copy_access(old, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep the rename and lose the content
        draft.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def _copy_access(old: os.stat_result, draft: Path) -> None:
    """Copy the owner, group and permissions, as far as the user and the file system allow."""
    if hasattr(os, "chown"):
        for owner, group in (-1, old.st_gid), (old.st_uid, -1):
            with contextlib.suppress(OSError):
                os.chown(draft, owner, group)
    with contextlib.suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))
