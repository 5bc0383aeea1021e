"""Keeping error messages short, and free of binary bytes."""

import itertools
import re
from collections.abc import Collection

_NOT_TEXT = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
# How libraries show bytes: as a literal, an escape or a number.
_SHOWN_BYTES = r"""[ (]b(['"]).+\1|\\x[0-9a-f]{2}|\\[uU][0-9a-f]{4}|byte 0x"""
_MOST_LISTED = 20


def quote(line: str) -> str:
    """The start of a line, with look-alikes such as a no-break space spelled out."""
    if not line:
        return "the end of the file"
    start = line.strip(" \t\n")[:80]
    if "\N{REPLACEMENT CHARACTER}" in start or re.search(_NOT_TEXT, start):
        return "bytes that are not UTF-8 text"
    return f"'{start.encode('ascii', 'namereplace').decode()}'"


def listed(names: Collection[object]) -> str:
    first = ", ".join(map(str, itertools.islice(names, _MOST_LISTED)))
    return f"{first}, ..." if len(names) > _MOST_LISTED else first


def shows_bytes(message: str) -> bool:
    return bool(re.search(f"{_NOT_TEXT}|{_SHOWN_BYTES}", message))
