"""The kernel that sorts lines by form, against a regular expression."""

import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from msparse.kernels_cpu import line_forms
from msparse.kernels_cpu.compiler import deferral


def by_form(counts):
    forms = Counter()
    for line, count in counts.items():
        forms[
            re.sub(rb"[\x80-\xff]", b"\0", re.sub(rb" +", b" ", re.sub(rb"\d+", b"0", line)))
        ] += count
    return forms


def assert_counted(count_forms, text):
    assert by_form(count_forms(text)) == by_form(Counter(re.findall(rb"[^\n]*\n", text)))


@pytest.mark.parametrize("stands_in", [False, True])
@given(
    st.lists(
        st.sampled_from([b"7" * 63, b" " * 63, *(bytes([it]) for it in b"09/: !\x1f.e\n\n\0\xff")]),
        max_size=200,
    )
)
def test_any_text(stands_in, words):
    deferral._call.seconds_left = 1
    assert_counted(
        line_forms._in_python if stands_in else line_forms.count_forms, b"".join(words) + b"\n"
    )


def test_more_forms_than_the_trie_holds():
    symbols = np.frombuffer(b"12 .e-+\n", np.uint8)
    text = np.random.default_rng(0).choice(symbols, 100_000).tobytes() + b"." * 1000 + b"\n"
    assert_counted(line_forms.count_forms, text)


def test_a_million_lines_have_few_forms():
    text = b"".join(b"%7d %d %r\n" % (row, row % 97, row / 7) for row in range(100_000)) * 10
    assert len(line_forms.count_forms.__wrapped__(text)) < 10
