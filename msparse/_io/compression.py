"""Reading through gzip or bzip2, as far as the checksum."""

import bz2
import contextlib
import gzip
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open}
_BLOCK = 2**20
_BLOCKS_AFTER_AN_ERROR = 16


def plain_name(path: PurePath) -> PurePath:
    """The name that the file would have if it were not compressed."""
    ending = {".gz": "", ".bz2": "", ".tgz": ".tar"}.get(path.suffix.lower())
    return path if ending is None else path.with_name(path.stem + ending)


@contextlib.contextmanager
def decompressed(file: Any) -> Iterator[Any]:
    """The content, whatever the name says: browsers unpack a download and leave it its .gz."""
    opener = _OPENERS.get(file.peek(3)[:3])
    if opener is None:
        yield file
        return
    try:
        with opener(file) as content:
            try:
                yield content
            except ValueError:  # a checksum that is near may name the true cause
                for _ in range(_BLOCKS_AFTER_AN_ERROR):
                    content.read(_BLOCK)
                raise
            while content.read(_BLOCK):
                pass
    except gzip.BadGzipFile:
        raise ValueError("the gzip data is damaged") from None
