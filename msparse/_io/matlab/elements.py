"""The tagged elements that a MATLAB file of version 5 to 7 is made of, read as a stream."""

import struct
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msparse._base.memory import require_memory

UNREADABLE = "the file is truncated, damaged or no MATLAB file of version 5 to 7"

_ARRAY, _COMPRESSED = 14, 15
_DTYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_DTYPES |= {12: "i8", 13: "u8", 16: "u1"}
_BLOCK = 2**16


def require(condition: object) -> None:
    if not condition:
        raise ValueError(UNREADABLE)


class Elements:
    """A stretch of `size` bytes, which no element inside it may overrun."""

    def __init__(self, read: Callable[[int], bytes], size: int, order: str) -> None:
        self._read, self.unread, self._order = read, size, order
        self._next_tag: int | None = None

    def read(self, size: int) -> bytes:
        require(size <= self.unread)
        content = self._read(size)
        require(len(content) == size)
        self.unread -= size
        return content

    def skip_rest(self) -> None:
        while self.unread:
            self.read(min(self.unread, _BLOCK))

    def array(self) -> "Elements":
        """The next element's parts, which must be read or skipped before the element after it."""
        kind, size = self._word(), self._word()
        require(kind == _ARRAY)
        return Elements(self.read, size, self._order)

    def numbers(self, at_most: int, is_logical: bool = False) -> NDArray[Any]:
        """The next element."""
        kind, self._next_tag = self._tag(), None
        if size := kind >> 16:  # up to four bytes share the tag's eight
            kind, padding = kind & 0xFFFF, 4 - size
        else:
            size = self._word()
            padding = -size % 8
        require(kind in _DTYPES and padding >= 0 and size <= self.unread)
        dtype = np.dtype(self._order + _DTYPES[kind])
        require(size <= at_most * dtype.itemsize)
        require_memory(size, "the MATLAB variable")
        content = self.read(size)
        self.read(min(padding, self.unread))
        if is_logical and dtype.kind == "f":  # MATLAB labels these bytes as doubles. All are true.
            return np.ones(at_most)
        require(size % dtype.itemsize == 0)
        return np.frombuffer(content, dtype)

    def integers(self, at_most: int) -> NDArray[Any]:
        integers = self.numbers(at_most)
        require(integers.dtype.kind in "iu")
        return integers

    def next_is_int32(self) -> bool:
        return _DTYPES.get(self._tag() & 0xFFFF) == "i4"

    def _tag(self) -> int:
        if self._next_tag is None:
            self._next_tag = self._word()
        return self._next_tag

    def _word(self) -> int:
        return struct.unpack(f"{self._order}I", self.read(4))[0]


class Variable:
    """An element at the top of the file, inflated only as far as it is read."""

    def __init__(self, read: Callable[[int], bytes], order: str) -> None:
        kind, self.size = struct.unpack(f"{order}II", Elements(read, 8, order).read(8))
        require(kind in (_ARRAY, _COMPRESSED))
        self._stored = Elements(read, self.size, order)
        self._zlib = zlib.decompressobj() if kind == _COMPRESSED else None
        self.parts = Elements(self._inflate, 2**33, order).array() if self._zlib else self._stored

    def check(self) -> None:
        """Read on to the checksum."""
        self.parts.skip_rest()
        require(not self._zlib or not self._inflate(1))

    def _inflate(self, size: int) -> bytes:
        inflater: Any = self._zlib
        blocks = []
        while size and not inflater.eof:
            packed = inflater.unconsumed_tail or self._stored.read(min(self._stored.unread, _BLOCK))
            try:
                blocks.append(inflater.decompress(packed, size))
            except zlib.error:
                raise ValueError(UNREADABLE) from None
            require(packed or blocks[-1])
            size -= len(blocks[-1])
        return b"".join(blocks)
