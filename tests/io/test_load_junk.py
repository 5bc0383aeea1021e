"""Files of other kinds are named, and nothing is inflated or kept without need."""

import bz2
import functools
import gzip
import lzma
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from test_load import (
    REAL,
    SAMPLE,
    SAMPLE_DENSE,
    assert_refused,
    dense,
    saved_bytes,
    write,
    write_npz,
)
from test_load_suitesparse import SAMPLE_RB, A, mat

import msparse as ms

HDF5 = b"\x89HDF\r\n\x1a\n" + bytes(99)
BIG_ENDIAN_V4 = np.array([1002, 1, 3, 0, 2], ">i4").tobytes() + b"S\0" + bytes(24)
BANNER = f"%%MatrixMarket {REAL}\n".encode()
BLOCK = 2**22


@pytest.mark.parametrize("name", ["m.mat", "m.h5"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (mat({"S": A}, format="4"), "MATLAB v4 .* -v7, or use scipy.io.loadmat"),
        (BIG_ENDIAN_V4, "MATLAB v4"),
        ((b"MATLAB 7.3".ljust(124) + b"\0\2IM").ljust(512) + HDF5, "v7.3 .* HDF5.* -v7"),
        (HDF5, "HDF5.* h5py"),
        ("# Created by Octave 10.3.0\n# name: S\n# type: sparse matrix\n", "Octave's text .* -v7"),
        ("# name: S\r\n# type: sparse matrix\r\n", "Octave's text"),
        (b"Octave-1-L\0\1\0\0\0S", "Octave's binary .* -v7"),
        (saved_bytes(np.save, np.eye(2)), "numpy.load"),
        (saved_bytes(np.savez, np.eye(2)), "zip archive: extract"),
        (lzma.compress(SAMPLE.encode(), preset=0), "xz: unpack"),
        (gzip.compress(gzip.compress(SAMPLE.encode())), "compressed twice"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_another_format_is_named_with_its_remedy(tmp_path, name, content, cause):
    assert_refused(write(tmp_path, content, name), cause)


@functools.cache
def packed_block(filler, compress):
    return compress(filler * (BLOCK // len(filler)))


def tar_header(name, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = 2**30, kind
    return member.tobuf()


@pytest.mark.parametrize(
    ("name", "start", "filler", "cause"),
    [
        ("m.mtx.gz", b"", b"\0", "line 1 runs on"),
        ("m.mtx.bz2", b"", b"\0", "line 1 runs on"),
        ("m.mtx.gz", BANNER, b"\0", "line 2 runs on"),
        ("m.mtx.gz", BANNER, b"%" * 999 + b"\n", "comments in a row"),
        ("m.mtx.gz", BANNER + b"2 2 2\n1 1 1\n", b"\0", "line 4 runs on"),
        ("m.mtx.gz", BANNER + b"2 2 2\n", b"\n", "blanks and comments in a row"),
        ("m.mtx.gz", BANNER + b"2 2 2\n", b"1 1 1.0\n", "promises 2 entries, .* at least"),
        ("m.rua.gz", b"", b"\0", "line 1 runs on"),
        ("m.rua.gz", SAMPLE_RB.encode(), b" " * 999 + b"\n", "blanks and comments in a row"),
        ("m.mat.gz", b"", b"\0", "no MATLAB file"),
        ("m.mat.gz", mat({"S": A}), b"\0", "no MATLAB file"),
        ("m.tar.gz", b"", b"\0", "holds no file"),
        ("m.tar.gz", tar_header("matrix.mtx"), b"\0", "in matrix.mtx: .* starts like no"),
        ("m.tar.gz", tar_header("name", tarfile.GNUTYPE_LONGNAME), b"\0", "a name or attribute"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_junk_is_refused_early(tmp_path, name, start, filler, cause):
    """Whoever read to the end would find it damaged, and say so instead."""
    compress = bz2.compress if name.endswith(".bz2") else gzip.compress
    whole = compress(start) + 12 * packed_block(filler, compress)
    assert_refused(write(tmp_path, whole[:-4], name), cause)


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("in_problem", [False, True])
def test_other_matlab_variables_take_no_memory(tmp_path, in_problem, is_compressed):
    variables = {"before": np.zeros(BLOCK, np.uint8), "A": A, "after": np.zeros(BLOCK, np.uint8)}
    content = mat({"Problem": variables} if in_problem else variables, do_compression=is_compressed)
    path = write(tmp_path, content, "m.mat")
    assert_array_equal(dense(ms.load(path)), SAMPLE_DENSE)
    assert peak_bytes(ms.load, path) < BLOCK / 4


def test_other_matlab_variables_are_not_inflated(tmp_path):
    whole = mat({"S": A, "x": np.arange(10**4)}, do_compression=True)
    spoiled = whole[:-1000] + bytes(1000)
    assert_array_equal(dense(ms.load(write(tmp_path, spoiled, "m.mat"))), SAMPLE_DENSE)


@pytest.mark.parametrize(
    ("start", "method", "cause"),
    [
        (b"", zipfile.ZIP_BZIP2, "zip the arrays with deflate"),
        (b"\x93NUMPY\2\0" + BLOCK.to_bytes(4, "little"), zipfile.ZIP_DEFLATED, "header"),
    ],
)
def test_junk_in_an_npz_takes_no_memory(tmp_path, start, method, cause):
    with zipfile.ZipFile(path := write_npz(tmp_path), "a", method) as archive:
        archive.writestr("row.npy", start + bytes(BLOCK))
    assert_refused(path, cause)
    assert peak_bytes(assert_refused, path, cause) < BLOCK / 4


def test_a_huge_array_in_place_of_a_word_is_not_read(tmp_path):
    assert_refused(write_npz(tmp_path, format=np.zeros(10**4)), "'format' should be a few bytes")
