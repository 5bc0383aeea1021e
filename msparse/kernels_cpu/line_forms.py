"""Sorting the lines of a text by *form*: what is left when each run of digits or spaces is one."""

import io
from collections import Counter

import numpy as np

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.deferral import afford, deferring
from msparse.kernels_cpu.compiler.intrinsics import lowest_bit, mark_below
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined

_BLOCK = 64
_ZERO, _NINE, _SPACE, _LINE_BREAK = b"09 \n"
_NODES, _ASCII = 256, 128
_OVERFLOW = 1  # the node of a line that the trie has no room for, which is then a form of its own
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


def _in_python(text: bytes) -> Counter[bytes]:
    afford(8 * len(text))
    return Counter(io.BytesIO(text.translate(_DIGITS_TO_ZERO)))


@deferring(_in_python)
def count_forms(text: bytes) -> Counter[bytes]:
    """A few lines, each with the number of lines of its form that it stands for.

    The text ends with a line break. A form does not tell NUL from bytes beyond ASCII.
    """
    padded = np.frombuffer(text + b"0" * (-len(text) % _BLOCK), np.int8)
    forms, found = np.empty((len(text), 2), np.int64), np.zeros(1, np.int64)
    _walk_lines(1, None, 0, padded, np.zeros((_NODES, 2, _ASCII), np.int32), forms, found)
    counts: Counter[bytes] = Counter()
    for end, count in forms[: found[0]].tolist():
        counts[text[text.rfind(b"\n", 0, end) + 1 : end + 1]] += count
    return counts


@ParallelKernel
def _walk_lines(_: range, text: Array, trie: Array, forms: Array, found: Array) -> None:
    """Count the lines of each form in a row of `forms`, which also holds where the first ends.

    Each byte but a digit is a step in the trie, which also depends on whether it follows a digit.
    A line break leads to 1 + the form's row. `found` counts the rows.
    """
    node, nodes, digits = 0, _OVERFLOW + 1, 0
    for offset in range(0, len(text), _BLOCK):
        block, carried = text[offset:], digits >> 63 & 1
        digits, spaces = _mark(block, _ZERO, _NINE), _mark(block, _SPACE, _SPACE)
        unread, after_digits = ~(digits | spaces & spaces << 1), digits << 1 | carried
        while unread:
            place, unread = lowest_bit(unread), unread & (unread - 1)
            edge = node, after_digits >> place & 1, max(block[place], 0)
            step = trie[edge]
            if block[place] == _LINE_BREAK:
                if not step or node == _OVERFLOW:
                    forms[found[0], 0], forms[found[0], 1] = offset + place, 0
                    step = trie[edge] = found[0] = found[0] + 1
                forms[step - 1, 1] += 1
                step = 0
            elif not step:
                step = trie[edge] = nodes if nodes < _NODES else _OVERFLOW
                nodes += 1
            node = step


@inlined
def _mark(block: Array, first: int, last: int) -> int:
    """A bit for each byte from `first` to `last`."""
    return mark_below(block, _BLOCK, last + 1) & ~mark_below(block, _BLOCK, first)
