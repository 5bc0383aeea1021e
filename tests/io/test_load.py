import bz2
import gzip
import io
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import msparse as ms

REAL = "matrix coordinate real general"
INTEGER = "matrix coordinate integer general"
SAMPLE = f"%%MatrixMarket {REAL}\n% a comment\n2 3 3\n2 1 -2.5\n1 3 1e2\n1 1 7\n"
SAMPLE_DENSE = [[7, 0, 100], [-2.5, 0, 0]]


def write(folder, content, name="m.mtx"):
    path = folder / name
    path.unlink(missing_ok=True)  # some file systems flush an overwritten file to disk
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_mtx(folder, banner, rest):
    return write(folder, f"%%MatrixMarket {banner}\n{rest}")


def write_npz(folder, **changes):
    arrays = {"format": "csr", "shape": (2, 3), "data": [1.0, 2.0]}
    np.savez(folder / "m.npz", **arrays | {"indices": [0, 2], "indptr": [0, 1, 2]} | changes)
    return folder / "m.npz"


def dense(matrix):
    if isinstance(matrix, ms.CSRTensor):
        matrix = matrix.to_scipy()
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        ms.load(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("container", [np.asarray, sp.coo_array])
@pytest.mark.parametrize("dtype", ["float64", "int64", "complex128"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_reads_what_scipy_writes(tmp_path, container, dtype, symmetry):
    real, imaginary = np.random.default_rng(0).normal(scale=3, size=(2, 5, 5))
    a = real + 1j * imaginary if dtype == "complex128" else real.astype(dtype)
    a = {
        "general": a[:3],
        "symmetric": a + a.T,
        "skew-symmetric": a - a.T,
        "hermitian": a + a.conj().T,
    }[symmetry]
    scipy.io.mmwrite(tmp_path / "m.mtx", container(a), symmetry=symmetry)
    loaded = ms.load(str(tmp_path / "m.mtx"))
    assert type(loaded) is (ms.Tensor if container is np.asarray else ms.CSRTensor)
    assert_array_equal(dense(loaded), a, strict=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.mtx.gz", gzip.compress(SAMPLE.encode(), mtime=0)),
        ("m.mtx.bz2", bz2.compress(SAMPLE.encode())),
        ("M.MTX.GZ", gzip.compress(SAMPLE.encode(), mtime=0)),
        ("größe.mtx", SAMPLE),
        ("text.mat", SAMPLE),
        ("text.rb", "\ufeff\n" + SAMPLE),
        ("text.mat.gz", gzip.compress(SAMPLE.encode(), mtime=0)),
        ("unpacked-by-the-browser.mtx.gz", SAMPLE),
        ("still-packed.mtx", gzip.compress(SAMPLE.encode(), mtime=0)),
        ("bom.mtx", "\ufeff" + SAMPLE),
        ("crlf.mtx", SAMPLE.replace("\n", "\r\n")),
        ("cr.mtx", SAMPLE.replace("\n", "\r")),
        ("tabs.mtx", SAMPLE.replace(" ", "\t")),
        ("padded.mtx", "\n" + SAMPLE.replace("\n", " \n \t\n  ")),
        ("comments.mtx", SAMPLE.replace("\n", "\n % 1 1 1\n")),
        ("upper.mtx", SAMPLE.upper()),
        ("latin1.mtx", SAMPLE.replace("comment", "é").encode("latin-1")),
        ("unfinished.mtx", SAMPLE.rstrip()),
        ("unfinished-space.mtx", SAMPLE.rstrip() + " "),
    ],
)
def test_ways_of_saving_one_matrix(tmp_path, name, content):
    assert_array_equal(dense(ms.load(write(tmp_path, content, name))), SAMPLE_DENSE)


@pytest.mark.parametrize(
    ("banner", "rest", "expected"),
    [
        (REAL, "1 2 2\n1 1 1.5D+03\n+1 +2 +.5d-1", [[1500, 0.05]]),
        (REAL, "1 3 3\n1 1 -Infinity\n1 2 NaN\n1 3 1e-999", [[-np.inf, np.nan, 0]]),
        (REAL, "2 3 0", np.zeros((2, 3))),
        (REAL, "0 0 0", np.zeros((0, 0))),
        (INTEGER, f"1 1 1\n1 1 {2**63 - 1}", [[2**63 - 1]]),
        ("matrix array unsigned-integer general", f"1 1\n{2**64 - 1}", [[2**64 - 1]]),
        ("matrix coordinate pattern symmetric", "2 2 2\n2 1\n2 2", [[0.0, 1], [1, 1]]),
        (
            "matrix coordinate integer symmetric",
            "3 3 3\n2 1 4\n1 3 5\n2 1 2",
            [[0, 6, 5], [6, 0, 0], [5, 0, 0]],
        ),
        ("matrix array real general", "0 3", np.zeros((0, 3))),
        ("matrix array integer general", "3 0", np.zeros((3, 0), dtype=np.int64)),
        ("matrix array real skew-symmetric", "1 1", [[0.0]]),
        ("matrix array real skew-symmetric", "1 1\n0", [[0.0]]),
        ("matrix array real skew-symmetric", "2 2\n3", [[0.0, -3], [3, 0]]),
        ("matrix array real skew-symmetric", "2 2\n0\n3\n0", [[0.0, -3], [3, 0]]),
        ("matrix array complex skew-symmetric", "2 2\n0 0\n3 1\n-0 0", [[0, -3 - 1j], [3 + 1j, 0]]),
        (
            "matrix array integer skew-symmetric",
            "3 3\n0\n1\n2\n0\n3\n0",
            [[0, -1, -2], [1, 0, -3], [2, 3, 0]],
        ),
        ("vector array real general", "2\n4\n5", [[4.0], [5]]),
        ("vector coordinate real general", "3 2\n3 4\n 1 5", [[5.0], [0], [4]]),
    ],
)
def test_unusual_but_valid(tmp_path, banner, rest, expected):
    assert_array_equal(dense(ms.load(write_mtx(tmp_path, banner, rest))), expected, strict=True)


@pytest.mark.parametrize(
    "banner", ["matrix array real general", "matrix array complex general", REAL]
)
def test_a_zero_keeps_its_sign(tmp_path, banner):
    words = ["-0", "0", "-1e-3", "-0.0E+00", "0e-00", "-.0", "-0.5", "2"]
    rest = {
        "matrix array real general": "8 1\n" + "\n% -0\n\n ".join(words),
        "matrix array complex general": "4 1\n" + (4 * "{}\t{}\n").format(*words),
        REAL: "8 1 8\n" + "".join(f"{row} 1 {word}\n" for row, word in enumerate(words, 1)),
    }[banner]
    loaded = ms.load(write_mtx(tmp_path, banner, rest))
    values = loaded.values if banner == REAL else loaded
    assert values.asnumpy().tobytes() == np.array(words, float).tobytes()


def test_columns_are_sorted_duplicates_add_and_zeros_stay(tmp_path):
    mtx = write_mtx(tmp_path, REAL, "1 3 5\n1 3 2\n1 2 0\n1 1 4\n1 3 -2\n1 1 1\n")
    npz = write_npz(
        tmp_path, shape=(1, 3), data=[2.0, 0, 4, -2, 1], indices=[2, 1, 0, 2, 0], indptr=[0, 5]
    )
    for path in mtx, npz:
        loaded = ms.load(path)
        assert_array_equal(loaded.indices, [0, 1, 2])
        assert_array_equal(loaded.values, [5, 0, 0])


@pytest.mark.parametrize(
    ("banner", "entry"),
    [(REAL, f"1 1 {value}") for value in ["1,5", "1.5x", "1.2.3", "1e", "1.5-300", "0x10", "1_0"]]
    + [(REAL, f"1 1 {value}") for value in ["1 2", "1 % note", "1\0", "\u22121", "", "info"]]
    + [(REAL, f"1 1 {value}") for value in ["1e999", "-1D999", "9" * 400, "+-1", "1\f"]]
    + [(REAL, f"{indices} 1") for indices in ["0 1", "1 3", "-1 1", "1 1.5", f"{2**32 + 1} 1"]]
    + [(INTEGER, f"1 1 {value}") for value in ["2.7", "1e3", "1,000", "nan", 2**63]]
    + [("matrix coordinate integer skew-symmetric", f"2 1 {-(2**63)}")],
)
def test_bad_entry_names_its_line(tmp_path, banner, entry):
    path = write_mtx(tmp_path, banner, f"% comment\n\n2 2 2\n2 2 1\n\n% comment\n{entry}")
    assert_refused(path, "[Ll]ine 8:")


@pytest.mark.parametrize(
    ("banner", "rest", "cause"),
    [
        ("matrix coordinate real", "1 1 0", "starts with a banner"),
        ("matrix coordinate quaternion general", "1 1 0", "field is 'quaternion'"),
        ("matrix array pattern general", "1 1", "both 'array' and 'pattern'"),
        ("matrix coordinate unsigned-integer skew-symmetric", "1 1 0", "cannot say both"),
        (REAL, "% comment\n", "line 3: .* the end of the file"),
        (REAL, "2 2\n", "line 2: expected the numbers of rows, columns, entries"),
        (REAL, "2 -2 0\n", "line 2: expected"),
        (REAL, "2 2 1.5\n1 1 1", "line 2: expected"),
        (REAL, f"{2**63} 2 0\n", "line 2: .* 64 bits"),
        (REAL, "2 2 1\n1 1 1\n2 2 1", "promises 1 entries, but the file holds 2"),
        (REAL, f"2 2 {10**15}\n1 1 1", f"promises {10**15} entries, more than a file of 72 b"),
        ("matrix array real general", f"{10**9} {10**9}\n1", f"promises {10**18} entries"),
        ("matrix array real general", "2 1\n1 2\n3 4", "line 3: expected a real number"),
        ("matrix array real symmetric", "2 2\n1\n2", "promises 3 entries, but the file holds 2"),
        ("matrix array real skew-symmetric", "2 2\n0\n3\n4", "line 5: .* diagonal.* '4'"),
        ("matrix array real skew-symmetric", "2 2\n0\n3", "promises 1 entries, but .* holds 2"),
        (REAL, "2 3 2\n1 1 1\n\n0 1 1", "line 5: the row .* 1 and 2; indices count from 1"),
        (REAL, "2 3 1\n1 00 1", "line 3: the column .* 1 and 3; indices count from 1"),
        (REAL, "2 3 1\n1 4 1", "line 3: the column is not between 1 and 3"),
        ("matrix coordinate pattern symmetric", "2 2 1\n1 0", "line 3: .* count from 1"),
        ("vector coordinate real general", "2 1\n0 5", "line 3: .* count from 1"),
        ("matrix array complex general", "1 1\ninf 1e999", "line 3: .* overflows"),
        ("matrix coordinate complex general", "1 1 1\n1 1 1", "line 3: .* an imaginary part"),
        ("matrix coordinate pattern general", "1 1 1\n1 1 5", "line 3: expected a row, a column;"),
        ("matrix coordinate real symmetric", "3 2 1\n2 1 1", "must be square, not 3x2"),
        ("matrix coordinate real symmetric", "2 2 3\n2 1 5\n1 1 1\n1 2 5", "line 5: .* mirrors"),
    ],
)
def test_invalid_matrix_market(tmp_path, banner, rest, cause):
    assert_refused(write_mtx(tmp_path, banner, rest), cause)


def test_a_zero_index_deep_in_a_large_file_names_its_line(tmp_path):
    rest = "2 2 600001\n" + "1 1 1\n\n" * 600_000 + "0 1 1\n"
    assert_refused(write_mtx(tmp_path, REAL, rest), "line 1200003: .* count from 1")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(word=st.text("0123456789.+-eEdD,\0", min_size=1, max_size=7))
def test_a_value_is_read_as_python_reads_it_or_refused(tmp_path_factory, word):
    path = write_mtx(tmp_path_factory.getbasetemp(), "matrix array real general", f"1 1\n{word}")
    try:
        expected = float(word.lower().replace("d", "e"))
    except ValueError:
        expected = np.inf
    if np.isinf(expected):
        assert_refused(path, "line 3:")
    else:
        assert dense(ms.load(path)) == expected


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "complex128"])
def test_npz_formats(tmp_path, layout, kind, dtype):
    expected = np.random.default_rng(1).integers(0, 3, (4, 6)).astype(dtype)
    options = {"blocksize": (2, 3)} if layout == "bsr" else {}
    sp.save_npz(tmp_path / "m.npz", getattr(sp, f"{layout}_{kind}")(expected, **options))
    loaded = ms.load(tmp_path / "m.npz")
    assert type(loaded) is ms.CSRTensor
    assert_array_equal(dense(loaded), expected, strict=True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"indices": [0, 3]}, r"indices\[1\] is 3"),
        ({"indices": [-1, 0]}, r"indices\[0\] is -1"),
        ({"indices": [0, 2**32]}, rf"indices\[1\] is {2**32}"),
        ({"indices": [0.5, 1]}, "'indices' must hold integers"),
        ({"indptr": [0, 10**6, 2]}, r"indptr\[2\] is 2"),
        ({"indptr": [0, 10**6, 0]}, r"indptr\[2\] is 0"),
        ({"indptr": [0, 1, -1]}, r"indptr\[2\] is -1"),
        ({"indptr": [0, 1, 3]}, "index pointer"),
        ({"indptr": [0, 2]}, "index pointer"),
        ({"format": "csc", "indptr": [0, 1, 2, 2]}, r"indices\[1\] is 2"),
        ({"format": "bsr", "data": np.ones((2, 1, 3))}, r"indices\[1\] is 2"),
        ({"format": "bsr", "data": np.ones((2, 1, 2)), "indices": [0, 0]}, "tile|multiple"),
        ({"format": "coo", "row": [0, 2], "col": [0, 0]}, "exceeds"),
        ({"format": "coo", "row": [0, 2**32], "col": [0, 0]}, "exceeds"),
        ({"format": "dia", "offsets": [2**32]}, "far outside"),
        ({"format": "xyz"}, "format"),
        ({"shape": (3,), "indptr": [0, 2], "_is_array": True}, "expected a matrix"),
        ({"data": ["a", "b"]}, "not supported"),
        ({"data": np.array([1, None])}, "pickled"),
    ],
)
def test_invalid_npz(tmp_path, changes, cause):
    assert_refused(write_npz(tmp_path, **changes), cause)


@pytest.mark.parametrize(("saved", "native"), [("float16", "float16"), (">f8", "float64")])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_npz_values_that_scipy_only_stores(tmp_path, layout, saved, native):
    data = np.array([1, 2], dtype=saved)
    path = write_npz(
        tmp_path, format=layout, shape=(1, 1), data=data, indices=[0, 0], indptr=[0, 2]
    )
    assert_array_equal(ms.load(path).values, np.array([3], dtype=native), strict=True)


def test_npz_of_dense_arrays(tmp_path):
    np.savez(tmp_path / "m.npz", np.eye(2))
    assert_refused(tmp_path / "m.npz", "no sparse matrix")


def test_npz_array_that_promises_too_much(tmp_path):
    path = write_npz(tmp_path)
    with zipfile.ZipFile(path, "a") as archive, archive.open("row.npy", "w") as member:
        header = {"descr": "<i8", "fortran_order": False, "shape": (10**15,)}
        np.lib.format.write_array_header_1_0(member, header)
    assert_refused(path, f"promises {8 * 10**15} bytes, but holds 0")


@pytest.mark.parametrize("name", ["m.mtx.gz", "m.mtx.bz2", "m.npz"])
def test_damaged_archive_is_refused_or_still_right(tmp_path, name):
    npz = io.BytesIO()
    sp.save_npz(npz, sp.csc_array(SAMPLE_DENSE))
    whole = {
        "m.mtx.gz": gzip.compress(SAMPLE.encode(), mtime=0),
        "m.mtx.bz2": bz2.compress(SAMPLE.encode()),
        "m.npz": npz.getvalue(),
    }[name]
    for position in range(0, len(whole), 3):
        assert_refused(write(tmp_path, whole[:position], name), "cannot load")
        flipped = bytearray(whole)
        flipped[position] ^= 0x55
        try:
            loaded = ms.load(write(tmp_path, flipped, name))
        except ValueError:
            continue
        assert_array_equal(dense(loaded), SAMPLE_DENSE)


def saved_bytes(save, *arguments):
    file = io.BytesIO()
    save(file, *arguments)
    return file.getvalue()


def assert_plain_message(path):
    with pytest.raises(ValueError, match="cannot load") as caught:
        ms.load(path)
    message = str(caught.value)
    assert message.isascii(), message
    assert message.isprintable(), message
    assert not re.search(r"\\[xu]|0x|[ (]b['\"]|REPLACEMENT", message), message
    return message


@pytest.mark.parametrize("suffix", ["mtx", "mtx.gz", "mtx.bz2", "npz", "mat", "rb", "tar", "tgz"])
@pytest.mark.parametrize(
    "content",
    [
        pytest.param(saved_bytes(scipy.io.savemat, {"x": np.eye(2)}), id="matlab"),
        pytest.param(saved_bytes(np.savez, np.eye(2)), id="zip"),
        pytest.param(gzip.compress(bytes(range(256)), mtime=0), id="gzip"),
        pytest.param(SAMPLE.encode("utf-16"), id="utf-16"),
        pytest.param(SAMPLE.encode("utf-16-le"), id="utf-16-le"),
        pytest.param(np.random.default_rng(0).bytes(2000), id="noise"),
        pytest.param(SAMPLE.replace("real", "r\1al").encode(), id="banner"),
    ],
)
def test_no_message_quotes_binary_bytes(tmp_path, suffix, content):
    assert_plain_message(write(tmp_path, content, f"m.{suffix}"))


@pytest.mark.parametrize(("text", "number"), [(b"2 3 3", 3), (b"1e2", 5)])
@pytest.mark.parametrize("junk", [b"\0", b"\xff\xfe", b"\x1b[0m"])
def test_junk_is_named_with_its_line(tmp_path, text, number, junk):
    message = assert_plain_message(write(tmp_path, SAMPLE.encode().replace(text, junk)))
    assert re.search(f"line {number}: .* not UTF-8 text", message)


def test_a_look_alike_is_spelled_out(tmp_path):
    assert_refused(write_mtx(tmp_path, REAL, "1 1 1\n1\xa01 5"), "line 3: .*NO-BREAK SPACE")


@pytest.mark.parametrize("junk", [b"\x80\x81" * 9, b"\x93NUMPY\1\0\4\0\xff\0\1\n"])
def test_junk_in_an_npz_is_not_quoted(tmp_path, junk):
    with zipfile.ZipFile(path := write_npz(tmp_path), "a") as archive:
        archive.writestr("row.npy", junk)
    assert_plain_message(path)
    assert_plain_message(write_npz(tmp_path, format=junk))
    whole = write_npz(tmp_path).read_bytes()
    assert_plain_message(write(tmp_path, whole.replace(b"data", junk[:4], 1), "m.npz"))


@pytest.mark.parametrize("name", ["absent.mtx", "absent.mtx.gz", "absent.npz"])
def test_missing_file(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        ms.load(tmp_path / name)


def test_row_pointer_that_cannot_fit(tmp_path):
    mtx = write_mtx(tmp_path, REAL, f"{10**15} 1 0")
    npz = write_npz(tmp_path, format="csc", shape=(10**15, 2))
    for path in mtx, npz:
        with pytest.raises(MemoryError, match="row pointer"):
            ms.load(path)


def test_columns_cost_no_memory(tmp_path):
    loaded = ms.load(write_mtx(tmp_path, REAL, f"1 {10**15} 1\n1 {10**15} 2"))
    assert loaded.shape == (1, 10**15)
    assert_array_equal(loaded.indices, [10**15 - 1])


@pytest.mark.skipif(
    "MSPARSE_MATRIX_MARKET" not in os.environ,
    reason="set MSPARSE_MATRIX_MARKET to a folder that holds valid/ and invalid/",
)
def test_corpus():
    corpus = Path(os.environ["MSPARSE_MATRIX_MARKET"])
    valid, invalid = sorted(corpus.glob("valid/*.mtx*")), sorted(corpus.glob("invalid/*.mtx*"))
    assert valid
    assert invalid
    for path in invalid:
        assert_refused(path, "cannot load")
    for path in valid:
        loaded = ms.load(path)
        try:
            expected = scipy.io.mmread(path, spmatrix=False)
        except ValueError:
            continue  # SciPy is no oracle for vectors, CR line ends or late comments
        assert_array_equal(dense(loaded), dense(expected), strict=True, err_msg=path.name)
        if sp.issparse(expected):
            assert loaded.nnz() == expected.tocsr().nnz, path.name


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("7 7 +1.5D1", None),
        ("7 7 1.5x", "line 150003: expected a row, a column, a real number; found '7 7 1.5x'"),
        ("7 0 1.5", "line 150003: the column is not between 1 and 9"),
        ("7 7 1e999", "line 150003: '7 7 1e999' overflows"),
        ("% no entry", "promises 200001 entries, but the file holds 200000"),
        ("7 7 1\n7 7 1", "promises 200001 entries, but the file holds 200002"),
    ],
)
def test_a_line_deep_in_a_long_file(tmp_path, line, cause):
    path, filler = tmp_path / "long.mtx", "1 2 0.25\n" * 50_000
    banner = "%%MatrixMarket matrix coordinate real general\n9 9 200001\n"
    path.write_text(f"{banner}{3 * filler}{line}\n{filler}", newline="\r\n")
    if cause:
        with pytest.raises(ValueError, match=cause):
            ms.load(path)
    else:
        assert ms.load(path).values.tolist() == [50_000, 15]


def test_damage_early_in_a_long_gzip_file_is_named(tmp_path):
    text = b"%%MatrixMarket matrix coordinate real general\n9 9 200000\n" + b"1 2 0.25\n" * 200_000
    path = tmp_path / "long.mtx.gz"
    path.write_bytes(gzip.compress(text, compresslevel=0).replace(b"0.25", b"0.2x", 1))
    with pytest.raises(ValueError, match="damaged"):
        ms.load(path)
