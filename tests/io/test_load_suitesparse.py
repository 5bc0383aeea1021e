import bz2
import contextlib
import gzip
import io
import struct
import tarfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from test_load import SAMPLE, SAMPLE_DENSE, assert_refused, dense, write

import msparse as ms

A = sp.csc_array(SAMPLE_DENSE)
RIGHT_HAND_SIDE = "%%MatrixMarket matrix array real general\n2 1\n8\n9\n"
TRIANGLE = " 1 3 4\n 1 2 2\n"  # the pointers and rows of a 2x2 lower triangle


def rb(code, sizes, formats, body, counts=(3, 1, 1, 1)):
    return (
        f"{'Group/name; 2001; ed: someone':71}|{1234:<8}\n"
        f"{''.join(f'{count:14}' for count in counts)}\n"
        f"{code:14}{''.join(f'{size:14}' for size in (*sizes, 0))}\n"
        f"{''.join(f'{each:16}' for each in formats.split())}\n{body}"
    )


def small_rb(code, value_format, body, sizes=(2, 2, 3)):
    return rb(code, sizes, f"(40I2) (40I2) {value_format}", body)


SAMPLE_RB = small_rb(
    "rra", "(2E10.2)", " 1 3 3 4\n 1 2 1\n  7.00E+00 -2.50E+00\n  1.00E+02\n", (2, 3, 3)
)


def mat(variables, **options):
    file = io.BytesIO()
    scipy.io.savemat(file, variables, **options)
    return file.getvalue()


def tar(members, mode="w:gz"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (SAMPLE_RB, SAMPLE_DENSE),
        (SAMPLE_RB.replace("\n", "  \r\n") + "\r\n", SAMPLE_DENSE),
        (SAMPLE_RB.upper().rstrip(), SAMPLE_DENSE),
        (small_rb("rua", "(3F4.1)", TRIANGLE + " 1.5-2.5 3.0\n"), [[1.5, 0], [-2.5, 3]]),
        (small_rb("rsa", "(3F4.1)", TRIANGLE + "11.522.533.5\n"), [[11.5, 22.5], [22.5, 33.5]]),
        (small_rb("rza", "(3F4.1)", " 1 2 2\n 2\n 3.0\n", (2, 2, 1)), [[0.0, -3], [3, 0]]),
        (small_rb("pua", "", TRIANGLE), [[1.0, 0], [1, 1]]),
        (small_rb("psa", "", TRIANGLE), [[1.0, 1], [1, 1]]),
        (small_rb("iua", "(26I3)", TRIANGLE + "  1 -2  3\n"), [[1, 0], [-2, 3]]),
        (small_rb("isa", "(26I3)", TRIANGLE + "  1 -2  3\n"), [[1, -2], [-2, 3]]),
        (
            small_rb("cua", "(5F3.0)", TRIANGLE + " 1. 2. 3. 4. 5.\n 6.\n"),
            [[1 + 2j, 0], [3 + 4j, 5 + 6j]],
        ),
        (small_rb("csa", "(6F3.0)", TRIANGLE + " 1. 0. 3. 4. 5. 0.\n"), [[1, 3 + 4j], [3 + 4j, 5]]),
        (small_rb("cha", "(6F3.0)", TRIANGLE + " 1. 0. 3. 4. 5. 0.\n"), [[1, 3 - 4j], [3 + 4j, 5]]),
        (
            small_rb("rua", "(1P,3D8.1)", TRIANGLE + " 1.5D+03-2.5-300 3.0+100\n"),
            [[1500, 0], [-2.5e-300, 3e100]],
        ),
        (small_rb("rra", "(3F4.1)", " 1 1\n\n\n", (2, 1, 0)), [[0.0], [0]]),
        (rb("PUA", (2, 2, 3), "(3I1) (2I1)", "134\n12\n2\n"), [[1.0, 0], [1, 1]]),
        (
            rb(
                "RUA",
                (1, 1, 1),
                "(2I2) (1I2) (1F4.1) (1F4.1)",
                "F   1   0\n 1 2\n 1\n 2.5\n 9.0\n",
                (4, 1, 1, 1, 1),
            ),
            [[2.5]],
        ),
    ],
)
def test_rutherford_boeing(tmp_path, content, expected):
    assert_array_equal(dense(ms.load(write(tmp_path, content, "m.rb"))), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_reads_what_hb_write_writes(tmp_path, dtype):
    rng = np.random.default_rng(0)
    expected = rng.integers(-2, 3, (40, 30)).astype(dtype)
    if dtype == "float64":
        expected *= 10 ** rng.uniform(-300, 300, expected.shape)
    scipy.io.hb_write(tmp_path / "m.rb", sp.csc_array(expected))
    assert_array_equal(dense(ms.load(tmp_path / "m.rb")), expected, strict=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (small_rb("rse", "(3F4.1)", TRIANGLE), "elemental"),
        (small_rb("qua", "", TRIANGLE), "line 3: expected a type"),
        (small_rb("rua", "", TRIANGLE), "line 4: expected 3 formats"),
        *[
            (small_rb("rua", unknown, TRIANGLE), "line 4: expected 3 formats")
            for unknown in ["(3A4)", "(T5,F4.1)", "(2X)", "(3F0.1)", "(3F4.1", "(9999(9999(F4.1)))"]
        ],
        (small_rb("pua", "", " 1 3 4\n 0 1 1\n"), "line 6: expected 3 integers from 1 to 2"),
        (small_rb("pua", "", " 1 3 4\n 1 3 1\n"), "line 6: expected 3 integers from 1 to 2"),
        (small_rb("pua", "", " 1 9 4\n 1 2 2\n"), "line 5: expected 3 integers from 1 to 4"),
        (small_rb("pua", "", " 2 3 4\n 1 2 2\n"), "pointers must rise from 1 to 4"),
        (small_rb("pua", "", " 1 3 3\n 1 2 2\n"), "pointers must rise"),
        (small_rb("pua", "", " 1 3 2 4\n 1 2 2\n", (2, 3, 3)), "pointers must rise"),
        (small_rb("pua", "", TRIANGLE + " 5 6 7\n"), "line 7: expected no more"),
        (
            small_rb("pua", "", f"1\t3\t\t\t\t{10**12 + 1}\n 1\n", (2, 2, 10**12)),
            "line 6: expected 40",
        ),
        (small_rb("psa", "", TRIANGLE, (3, 2, 3)), "must be square"),
        (small_rb("psa", "", " 1 3 4\n 1 2 1\n"), r"both \(1, 2\) and \(2, 1\).* make U"),
        (small_rb("iua", "(3I4)", TRIANGLE + " 1 2 2.5\n"), "line 7: expected 3 integers"),
        (small_rb("iua", "(3I4)", TRIANGLE + f" 1 2 {2**63}\n"), "line 7: expected 3 integers"),
        *[
            (
                small_rb("rua", "(3E9.1)", TRIANGLE + f" 1. 2. {last}\n"),
                "line 7: expected 3 float64",
            )
            for last in ["1,5", "1_0", "1e999", "", "3 4"]
        ],
    ],
)
def test_invalid_rutherford_boeing(tmp_path, content, cause):
    assert_refused(write(tmp_path, content, "m.rb"), cause)


@pytest.mark.parametrize(
    "content",
    [
        mat({"Problem": {"name": "x/y", "A": A, "b": A[:, :1]}, "S": A.T}, do_compression=True),
        mat({"S": A, "x": np.eye(2), "Problem": "text"}),
    ],
    ids=["problem", "variable"],
)
def test_matlab(tmp_path, content):
    assert_array_equal(dense(ms.load(write(tmp_path, content, "M.MAT"))), SAMPLE_DENSE, strict=True)


@pytest.mark.parametrize(
    ("value", "expected"), [(np.uint8(200), 200.0), (True, 1.0), (1j, 1j), (2**60 + 1, 2**60 + 1)]
)
def test_matlab_dtypes(tmp_path, value, expected):
    path = write(tmp_path, mat({"S": sp.csc_array([[value]])}), "m.mat")
    assert_array_equal(dense(ms.load(path)), [[expected]], strict=True)


def element(kind, content, order):
    return struct.pack(f"{order}II", kind, len(content)) + content + bytes(-len(content) % 8)


def array(flags, *parts, order="<"):
    """An array from its flags and, for each further part, a MATLAB type, a dtype and numbers."""
    parts = (6, "u4", [flags, 3]), *parts
    content = (element(kind, np.array(x, order + t).tobytes(), order) for kind, t, x in parts)
    return element(14, b"".join(content), order)


LOGICAL, COMPLEX, LOWER = 0x200, 0x800, [[1.0, 0], [1, 1]]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("flags", "values", "expected"),
    [
        (5, [(3, "i2", [1, -300, 2])], [[1.0, 0], [-300, 2]]),
        (
            5 | COMPLEX,
            [(2, "u1", [1, 2, 3]), (9, "f8", [0.1, 0, np.inf])],
            [[1 + 0.1j, 0], [2, complex(3, np.inf)]],
        ),
        pytest.param(5 | LOGICAL, [(9, "u1", [1, 1, 1])], LOWER, id="MATLAB's logical"),
        pytest.param(9 | LOGICAL, [(9, "f8", [1, 1, 1])], LOWER, id="Octave's logical"),
    ],
)
def test_what_savemat_never_writes(tmp_path, order, flags, values, expected):
    shape, pattern = (5, "i4", [2, 2]), [(5, "i4", [0, 1, 1]), (5, "i4", [0, 2, 3])]
    content = b"".join(
        [
            b"MATLAB 5.0".ljust(124) + struct.pack(f"{order}2H", 0x100, 0x4D49),
            array(17, (1, "u1", list(b"table")), (1, "u1", list(b"MCOS")), order=order),
            array(9 | LOGICAL, shape, (1, "u1", list(b"mask")), (2, "u1", [1] * 4), order=order),
            array(flags, shape, (1, "u1", list(b"S")), *pattern, *values, order=order),
        ]
    )
    assert_array_equal(dense(ms.load(write(tmp_path, content, "m.mat"))), expected, strict=True)


def test_damage_to_a_compressed_mat_file_is_refused_or_harmless(tmp_path):
    whole = mat({"Problem": {"A": A, "b": np.arange(9.0)}}, do_compression=True)
    for position in range(124, len(whole)):
        flipped = bytearray(whole)
        flipped[position] ^= 0x04
        with contextlib.suppress(ValueError):
            assert_array_equal(dense(ms.load(write(tmp_path, flipped, "m.mat"))), SAMPLE_DENSE)


def test_problem_zeros_become_stored_zeros(tmp_path):
    problem = {"A": A, "Zeros": sp.csc_array([[0.0, 1, 0], [0, 0, 0]])}
    loaded = ms.load(write(tmp_path, mat({"Problem": problem}), "m.mat"))
    assert_array_equal(loaded.indptr, [0, 3, 4])
    assert_array_equal(loaded.indices, [0, 1, 2, 0])
    assert_array_equal(loaded.values, [7, 0, 100, -2.5])


def with_integers(old, new):
    content, (old, new) = mat({"S": A}), (struct.pack(f"{len(x)}i", *x) for x in (old, new))
    assert content.count(old) == 1
    return content.replace(old, new)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (mat({"K": A, "M": A, "x": 1}), r"several sparse variables.*\[K, M\]"),
        (mat({"x": np.eye(2), "Problem": {"b": A}}), r"no sparse.*\[x, Problem\]"),
        (mat({"Problem": {"A": A, "Zeros": A.T}}), "Problem.Zeros has shape"),
        (with_integers([12, 0, 1, 0], [12, 0, 2, 0]), r"indices\[1\] is 2"),
        (with_integers([0, 2, 2, 3], [0, 10**6, 2, 3]), r"indptr\[2\] is 2"),
        (with_integers([9, 24], [99, 24]), "damaged"),
        (mat({"S": A, "x": np.ones(9)})[:-1], "truncated"),
        (mat({f"x{i}": 1 for i in range(30)}), r"x19, \.\.\.\]"),
        (b"1 1 7\n2 1 -2.5\n" * 20, "no MATLAB file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_matlab(tmp_path, content, cause):
    assert_refused(write(tmp_path, content, "m.mat"), cause)


def test_damage_to_an_uncompressed_mat_file_never_crashes(tmp_path):
    whole = mat({"Problem": {"title": "a title", "A": A, "b": np.ones(2), "aux": {"id": 3}}})
    rows = whole.index(struct.pack("2i", *A.shape))  # a billion would be valid, but slow
    for position in sorted(set(range(124, len(whole))) - {rows + 3}):
        for bits in 0x08, 0x55:
            flipped = bytearray(whole)
            flipped[position] ^= bits
            with contextlib.suppress(ValueError):
                ms.load(write(tmp_path, flipped, "m.mat"))


@pytest.mark.parametrize(
    ("name", "mode"),
    [("y.tar.gz", "w:gz"), ("Y (1).TGZ", "w:gz"), ("z.tar", "w"), ("y.tar.bz2", "w:bz2")],
)
@pytest.mark.parametrize(("suffix", "content"), [("mtx", SAMPLE), ("rb", SAMPLE_RB)])
def test_suitesparse_archive(tmp_path, name, mode, suffix, content):
    members = {
        "y/y_b.mtx": RIGHT_HAND_SIDE,
        f"y/._y.{suffix}": b"\0\5\x16\7",
        f"y/y.{suffix}": content,
        "y/y_coord.mtx": RIGHT_HAND_SIDE,
        "y/y_nodename.txt": "a\nb\n",
    }
    path = write(tmp_path, tar(members, mode), name)
    assert_array_equal(dense(ms.load(path)), SAMPLE_DENSE, strict=True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.MTX", SAMPLE),
        ("a.mat", mat({"S": A})),
        ("a.rra", SAMPLE_RB),
        ("a.mat.gz", gzip.compress(mat({"S": A}))),
        ("a.hb.bz2", bz2.compress(SAMPLE_RB.encode())),
    ],
    ids=["mtx", "mat", "rra", "mat.gz", "hb.bz2"],
)
def test_archive_of_one_matrix(tmp_path, name, content):
    members = {f"./._{name}": b"\0", f"./{name}": content, "README": "text"}
    assert_array_equal(dense(ms.load(write(tmp_path, tar(members), "m.tar.gz"))), SAMPLE_DENSE)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("name", ["counts.tar", "counts.tar.gz", "download"])
def test_cell_ranger_archive(tmp_path, name, mode):
    matrix = SAMPLE.replace("% a comment", '%metadata_json: {"format_version": 2}')
    files = {"barcodes.tsv": "AAAC-1\n", "matrix.mtx": matrix, "features.tsv": "G1\tg\n"}
    members = {f"filtered/{file}.gz": gzip.compress(text.encode()) for file, text in files.items()}
    assert_array_equal(dense(ms.load(write(tmp_path, tar(members, mode), name))), SAMPLE_DENSE)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"K.mtx": SAMPLE, "M.rb": SAMPLE_RB}, "several matrices.* K.mtx, M.rb$"),
        ({"a/a.mtx": SAMPLE, "a/a_b.mtx": "", "b/b.mtx": SAMPLE}, "of a/a.mtx, b/b.mtx$"),
        ({"a/a_b.mtx": RIGHT_HAND_SIDE}, "a/a_b.mtx, but not the matrix"),
        ({"raw/matrix.mtx.gz": "", "filtered/matrix.mtx.gz": ""}, "several matrices"),
        ({"a.mtx.gz": gzip.compress(SAMPLE.encode())[:-8] + bytes(8)}, "a.mtx.gz: .* damaged"),
        ({"a.mat": mat({"S": A}, format="4")}, "in a.mat: .* MATLAB v4"),
        ({"a/notes.txt": ""}, "no file that ends in .mtx, .rb"),
        ({"a/a.mtx": SAMPLE.replace("1e2", "x")}, "in a/a.mtx: line 5"),
    ],
)
def test_invalid_archive(tmp_path, members, cause):
    assert_refused(write(tmp_path, tar(members), "m.tar.gz"), cause)


def test_a_changed_digit_in_an_archive_fails_its_checksum(tmp_path):
    stored = gzip.compress(tar({"a/a.mtx": SAMPLE, "a/a.txt": " " * 10**5}, "w"), compresslevel=0)
    assert_refused(write(tmp_path, stored.replace(b"-2.5", b"-3.5"), "m.tar.gz"), "damaged")


@pytest.mark.parametrize("name", ["m.rb", "m.rb.gz", "m.mat", "m.tar.gz"])
def test_a_cut_download_is_refused(tmp_path, name):
    whole = {
        "m.rb": SAMPLE_RB.rstrip().encode(),
        "m.rb.gz": gzip.compress(SAMPLE_RB.encode()),
        "m.mat": mat({"Problem": {"A": A}}, do_compression=True),
        "m.tar.gz": tar({"m/m.mtx": SAMPLE}),
    }[name]
    assert_array_equal(dense(ms.load(write(tmp_path, whole, name))), SAMPLE_DENSE)
    for length in range(len(whole)):
        assert_refused(write(tmp_path, whole[:length], name), "cannot load")
