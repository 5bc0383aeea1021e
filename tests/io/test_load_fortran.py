"""Harwell-Boeing files under their own names, with fields that mean what they mean to Fortran."""

import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from test_load import SAMPLE_DENSE, assert_refused, dense, write
from test_load_suitesparse import SAMPLE_RB, rb

import msparse as ms


def column(folder, value_format, lines, count):
    rows = "".join(f"{row:2}" for row in range(1, count + 1))
    body = f" 1{count + 1:2}\n{rows}\n{lines}\n"
    return write(
        folder, rb("RRA", (count, 1, count), f"(2I2) (99I2) {value_format}", body), "m.rra"
    )


@pytest.mark.parametrize(
    "name", ["m.rua", "m.RSA", "m.cua", "m.rra", "m.psa", "m.hb", "m.rua.gz", "m.txt", "m", "m.mtx"]
)
def test_any_name(tmp_path, name):
    content = gzip.compress(SAMPLE_RB.encode()) if name.endswith(".gz") else SAMPLE_RB
    assert_array_equal(dense(ms.load(write(tmp_path, content, name))), SAMPLE_DENSE)


# gfortran reads each of these to the same numbers.
FIELDS = [
    ("(3F8.3)", "    1250   -1250    1.25", [1.25, -1.25, 1.25]),
    ("(3F4.1)", "1234-567   8", [123.4, -56.7, 0.8]),
    ("(2E10.3)", "   1250E+1    1250-2", [12.5, 0.0125]),
    ("(1P3F8.1)", "    12.5  12.5E0     125", [1.25, 12.5, 1.25]),
    ("(-2P,2E9.2)", "      1.5  1.5E+00", [150, 1.5]),
    ("(F4.1,1P,F4.1)", " 1.0 2.0\n 3.0 4.0", [1, 0.2, 0.3, 0.4]),
    ("(2ES12.3E3)", "  1.500E+100 -2.000E-003", [1.5e100, -0.002]),
    ("(EN11.2,G11.3)", "  12.50E+03  0.500    ", [12500, 0.5]),
    ("(2(1X,F4.1))", "| 1.5|-2.5\n| 3.5", [1.5, -2.5, 3.5]),
    ("(2X,2F3.1)", "##1.52.5\n##3.5", [1.5, 2.5, 3.5]),
    ("(2X,2(F3.1))", "##1.52.5\n3.54.5", [1.5, 2.5, 3.5, 4.5]),
    ("(SP,2(1PD9.1))", " +1.5D+01 -2.5d-01", [15, -0.25]),
    ("(2D10.3)", " 1.000D 00 2.500D 02", [1, 250]),
    ("(3F4.1)", " 1.5     2.5", [1.5, 0, 2.5]),
    ("(2F9.1)", "-Infinity      NaN", [-np.inf, np.nan]),
    ("(2F4.1)", " 1.5 2.5 9.9\n 3.5      0457D 01", [1.5, 2.5, 3.5]),
    ("(2E8.1)", " 1.5E+00 2.5E+0000000010\n 3.5E+00NAME0020", [1.5, 2.5, 3.5]),
]
# These are not what Fortran would write, and it could not read them.
FREE_FORM = [
    ("(3E20.12)", "1.5\t-2.\t3.e0", [1.5, -2, 3]),
    ("(2E8.1)", "  1.2345e+03  2.2345e+03\n  3.2345e+03", [1234.5, 2234.5, 3234.5]),
]


@pytest.mark.parametrize(("value_format", "lines", "expected"), FIELDS + FREE_FORM)
def test_fields(tmp_path, value_format, lines, expected):
    loaded = ms.load(column(tmp_path, value_format, lines, len(expected)))
    assert_array_equal(dense(loaded).ravel(), expected)


@pytest.mark.parametrize(
    ("value_format", "line", "count", "meanings"),
    [
        ("(2F8.3)", "1250 2.5", 2, r"\[1250.0, 2.5\] or \[1.25, 2.5\]"),
        ("(1P2E9.1)", "1.5 2.5", 2, r"\[1.5, 2.5\] or \[0.15, 0.25\]"),
        ("(1E8.1)", "  1.2345e+03", 1, r"\[1.2345\] or \[1234.5\]"),
    ],
)
def test_a_line_with_two_meanings_is_refused(tmp_path, value_format, line, count, meanings):
    assert_refused(column(tmp_path, value_format, line, count), f"line 7: .* {meanings}; correct")


def test_an_unusual_line_among_usual_ones(tmp_path):
    def among_ones(line):
        return column(tmp_path, "(E8.1)", "\n".join([*[" 1.0E+00"] * 70, line, " 1.0E+00"]), 72)

    assert_array_equal(ms.load(among_ones("     250")).values, [1] * 70 + [25, 1])
    assert_refused(among_ones(" 1.0E+0x"), "line 77: expected 1 float64")
    assert_refused(among_ones(" 1.0E+100"), "line 77: .* could mean")


def test_a_padded_line_that_lacks_its_last_number_is_refused(tmp_path):
    assert_refused(column(tmp_path, "(3F4.1)", f"{' 1.5 2.5':80}", 3), "line 7: expected 3")


@pytest.mark.parametrize(
    "content",
    [
        "".join(f"{line:72}CARD{i:04}\n" for i, line in enumerate(SAMPLE_RB.splitlines())),
        "\n" + SAMPLE_RB.partition("\n")[2],
        "\ufeff\n\n" + SAMPLE_RB.replace("\n", "\r"),
        SAMPLE_RB.replace("(2E10.2)", "( 2 E 10.2 )"),
        SAMPLE_RB.replace("someone", "M\xfcller").encode("latin-1"),
    ],
    ids=["card numbers", "no title", "bom", "blanks in a format", "latin-1"],
)
def test_ways_of_saving_one_matrix(tmp_path, content):
    assert_array_equal(dense(ms.load(write(tmp_path, content, "m"))), SAMPLE_DENSE)


@pytest.mark.parametrize("extra", ["", "F   1   0\n"])
def test_a_second_matrix_is_not_dropped(tmp_path, extra):
    first = rb("RUA", (1, 1, 1), "(2I2) (1I2) (1F4.1)", f"{extra} 1 2\n 1\n 2.5\n")
    assert_refused(write(tmp_path, first + SAMPLE_RB, "m.rua"), "no more after the matrix")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(data=st.data(), bits=st.sampled_from([32, 64]))
def test_scipys_narrow_fields(tmp_path_factory, data, bits):
    numbers = st.floats(allow_nan=False, allow_infinity=False, width=bits).filter(bool)
    expected = np.array([data.draw(st.lists(numbers, min_size=1, max_size=12))], f"f{bits // 8}")
    path = tmp_path_factory.getbasetemp() / "m.hb"
    scipy.io.hb_write(path, sp.csc_array(expected))
    assert_array_equal(dense(ms.load(path)).astype(expected.dtype), expected)
