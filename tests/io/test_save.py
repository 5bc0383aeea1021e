import gzip
import io
import os
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import DTYPES, LAYOUTS, SAMPLE, any_entries, entries, extents, one_cell, sparse
from test_load import assert_refused, dense

import msparse as ms
from msparse._io.matrix_market import writer

FILES = Path(__file__).parents[1] / "data"
NAMES = ["m.npz", "m.mtx", "m.mtx.gz", "m.mtx.bz2"]
a = np.array

# What the files under files/version1 hold. Neither they nor this may ever change.
VERSION_1 = {
    "dense": ms.Tensor(a([[[1.5, -0.0], [np.inf, -2]]], "float32")),
    "dense_scalar": ms.Tensor(a(True)),
    "csr": ms.CSRTensor(a([0, 3, 3], "i4"), a([2, 0, 2], "i4"), a([1.0, 0, -4]), (2, 3)),
    "csr_float16": ms.CSRTensor(a([0, 1], "i2"), a([1], "i2"), a([0.1], "float16"), (1, 2)),
    "csr_batch": ms.CSRTensor(a([0, 1, 0, 2], "i8"), a([1, 2, 0]), a([7, 8, 9], "i1"), (2, 1, 3)),
    "csr_dense_axis": ms.CSRTensor(a([0, 1], "i2"), a([1], "i2"), a([[1, 2]], "u2"), (1, 2, 2)),
    "coo": ms.COOTensor(a([[1, 2], [0, 1], [1, 2]], "i2"), a([1j, 0, 3], "complex64"), (2, 3)),
    "coo_dense_axis": ms.COOTensor(a([[2], [0]], "i4"), a([[1.0, 0], [3, 4]]), (3, 2)),
    "coo_huge": ms.COOTensor(a([[2**62, 0, 5]]), a([2**64 - 1], "u8"), (2**63 - 1, 2**40, 6)),
    "row": ms.RowTensor(a([3, 0, 3], "i4"), a([[1, 2], [0, 0], [5, 6]], "float32"), (4, 2)),
}


def description(tensor):
    """Everything that a .npz file keeps, down to the bits."""
    parts = [tensor] if type(tensor) is ms.Tensor else tensor.to_tuple()[:-1]
    arrays = [part.asnumpy() for part in parts]
    return type(tensor), tensor.shape, [(x.dtype, x.shape, x.tobytes()) for x in arrays]


def assert_round_trip(folder, tensor):
    ms.save(folder / "m.npz", tensor)
    loaded = ms.load(folder / "m.npz")
    assert loaded.device == "cpu"
    assert description(loaded) == description(tensor)


def random_bits(dtype, count):
    """Floats among them are subnormal, or NaN with any payload."""
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    choices = [0, 1] if dtype.kind == "b" else [0, 255, 127, 128, *random.integers(0, 256, 8)]
    return random.choice(choices, count * dtype.itemsize).astype(np.uint8).view(dtype)


def altered(folder, name, **changes):
    """A file of version 1 with other arrays, or without those that are None."""
    with np.load(FILES / "version1" / f"{name}.npz") as original:
        arrays = dict(original) | changes
    np.savez(folder / "m.npz", **{key: x for key, x in arrays.items() if x is not None})
    return folder / "m.npz"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@pytest.mark.parametrize("name", VERSION_1)
def test_files_of_version_1_load(name):
    assert description(ms.load(FILES / "version1" / f"{name}.npz")) == description(VERSION_1[name])


@pytest.mark.parametrize("name", VERSION_1)
def test_what_is_written_is_still_version_1(tmp_path, device, name):
    ms.save(tmp_path / "m.npz", VERSION_1[name].to(device))
    with np.load(tmp_path / "m.npz") as new, np.load(FILES / "version1" / f"{name}.npz") as old:
        assert set(new) == set(old)
        for key in old:
            assert_array_equal(new[key], old[key], strict=True)


@given(data=st.data(), dtype=st.sampled_from(DTYPES))
def test_sparse_round_trip(folder, device, format, data, dtype):
    assert_round_trip(folder, data.draw(any_entries(format, dtype)).on(device))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_is_kept(tmp_path, device, dtype):
    values = random_bits(dtype, 500)
    assert_round_trip(tmp_path, ms.Tensor(values).to(device))
    for format in "csr", "coo", "row":
        assert_round_trip(tmp_path, one_cell(values, format, device))


@pytest.mark.parametrize("shape", [(), (0,), (0, 10**15), (2, 0, 3), (1,) * 32])
def test_dense_shapes(tmp_path, device, shape):
    assert_round_trip(tmp_path, ms.Tensor(np.ones(shape)).to(device))


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), lambda x: np.broadcast_to(x[0], x.shape)])
def test_any_layout_is_saved(tmp_path, layout):
    values = layout(SAMPLE)
    assert_round_trip(tmp_path, ms.from_numpy(values))
    assert_round_trip(tmp_path, ms.COOTensor([[4], [0], [4]], ms.from_numpy(values), (5, 4)))
    ms.save(tmp_path / "m.mtx", values)
    assert_array_equal(scipy.io.mmread(tmp_path / "m.mtx", spmatrix=False), values)


def test_huge_shapes_cost_nothing(tmp_path):
    last = 2**63 - 2
    for tensor in [
        ms.COOTensor([[last, 0], [0, last]], [1.0, 2.0], (last + 1, last + 1)),
        ms.COOTensor(a([[1, 0]], "int16"), [1.0], (10**15, 10**15)),
        ms.COOTensor(np.zeros((0, 1), int), np.zeros((0, 10**15)), (10**15, 10**15)),
        ms.CSRTensor([0, 1], [last], [1.0], (1, last + 1)),
    ]:
        assert_round_trip(tmp_path, tensor)
        opened = sp.load_npz(tmp_path / "m.npz")
        assert (opened.shape, opened.nnz) == (tensor.shape, tensor.nnz())
    assert_round_trip(tmp_path, ms.RowTensor([last], [[1.0]], (last + 1, 1)))


def test_gradients_and_plans_are_not_saved(tmp_path):
    matrix = sparse(SAMPLE, "csr", "cpu")
    ms.save(tmp_path / "m.npz", matrix.optimize())
    ms.load(tmp_path / "m.npz").values[0] = 7  # an optimized tensor would refuse
    matrix.requires_grad = True
    for name in NAMES:
        ms.save(tmp_path / name, matrix)
        assert not ms.load(tmp_path / name).requires_grad


def test_a_file_from_a_big_endian_machine(tmp_path):
    for name, tensor in VERSION_1.items():
        with np.load(FILES / "version1" / f"{name}.npz") as file:
            swapped = {key: LAYOUTS["big-endian"](array) for key, array in file.items()}
        assert description(ms.load(altered(tmp_path, name, **swapped))) == description(tensor)


@pytest.mark.parametrize(("layout", "dense_axes"), [("csr", 0), ("coo", 0), ("coo", 1)])
@given(data=st.data(), shape=st.tuples(extents, extents), dtype=st.sampled_from(DTYPES))
def test_scipy_opens_a_matrix(folder, layout, dense_axes, data, shape, dtype):
    matrix = data.draw(entries(layout, shape, dtype, dense_axes))
    assert_round_trip(folder, matrix.on("cpu"))
    opened = sp.load_npz(folder / "m.npz")
    assert type(opened) is getattr(sp, f"{layout}_array")
    expected = matrix.dense.astype("float32" if dtype == "float16" else dtype)
    assert_array_equal(opened.toarray(), expected, strict=True)


@pytest.mark.parametrize("name", ["dense", "csr_batch", "csr_dense_axis", "coo_huge", "row"])
def test_scipy_mistakes_nothing_else_for_a_matrix(name):
    with pytest.raises(ValueError, match="does not contain a sparse"):
        sp.load_npz(FILES / "version1" / f"{name}.npz")


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("csr", {"msparse_version": 2}, "version 2, .* upgrade msparse"),
        ("csr", {"msparse_version": 2, "layout": None, "data": ["new"]}, "upgrade msparse"),
        ("csr", {"msparse_version": 0}, "positive integer, not 0"),
        ("csr", {"msparse_version": "1"}, "positive integer, not '1'"),
        ("csr", {"msparse_version": [1, 1]}, "must be 0-D"),
        ("csr", {"layout": "csc"}, "layout is 'csc'"),
        ("csr", {"indptr": None}, "lacks the array 'indptr'"),
        ("csr", {"indptr": [0, 4, 3]}, r"indptr\[2\] is 3"),
        ("csr", {"indices": [0, 1, 3]}, r"indices\[2\] is 3"),
        ("csr", {"shape": [10**15, 3]}, "indptr has 3 items"),
        ("csr", {"shape": [2, -3]}, "negative"),
        ("csr", {"shape": np.zeros((10**15, 0), int)}, "must be 1-D"),
        ("coo", {"row": [0, 1]}, "'row' has 2 items, but 'col' has 3"),
        ("coo", {"col": [0.0, 1, 2]}, "must hold integers"),
        ("row", {"indices": [0, 1, 4]}, r"indices\[2\] is 4"),
        ("row", {"values": None}, "lacks the array 'values'"),
        ("dense", {"shape": [4]}, r"must have shape \(4,\)"),
        ("dense", {"values": a([None])}, "pickled"),
        ("dense", {"values": ["a"]}, "not supported"),
    ],
)
def test_invalid_archive(tmp_path, name, changes, cause):
    assert_refused(altered(tmp_path, name, **changes), cause)


@pytest.mark.parametrize("name", ["values", "msparse_version"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("lies", [[], ["file_size"], ["file_size", "compress_size"]])
def test_headers_that_promise_too_much(tmp_path, name, method, lies):
    path, header = altered(tmp_path, "dense", **{name: None}), io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "a", method) as archive:
        archive.writestr(f"{name}.npy", header.getvalue())
        for size in lies:
            setattr(archive.getinfo(f"{name}.npy"), size, header.tell() + 10**15)
    assert_refused(path, rf"'{name}' promises \d{{16}} bytes")


def test_the_best_compression_is_not_taken_for_a_lie(tmp_path):
    values = np.zeros(2**24, np.uint8)
    arrays = {"msparse_version": 1, "layout": "dense", "shape": values.shape, "values": values}
    np.savez_compressed(tmp_path / "m.npz", **arrays)
    assert ms.load(tmp_path / "m.npz").shape == values.shape


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "tensor", [ms.COOTensor([[0, 1], [1, 0]], [1, 12345], (2, 2)), ms.zeros(0, 12), ms.eye(2) / 3]
)
def test_a_file_cut_anywhere_is_refused(tmp_path, name, tensor):
    path = tmp_path / name
    ms.save(path, tensor)
    size = path.stat().st_size
    for length in reversed(range(0, size, 1 + size // 200)):
        os.truncate(path, length)
        assert_refused(path, "truncated" if name == "m.npz" else "cannot load")


def test_a_cut_number_is_named_as_the_cause(tmp_path):
    ms.save(tmp_path / "m.mtx", [[12345]])
    os.truncate(tmp_path / "m.mtx", (tmp_path / "m.mtx").stat().st_size - 3)
    assert_refused(tmp_path / "m.mtx", "truncated")


def test_a_damaged_archive_is_refused_or_still_right(tmp_path):
    whole = (FILES / "version1" / "csr_float16.npz").read_bytes()
    (directory,) = struct.unpack("<I", whole[-6:-2])
    for position in [*range(0, directory, 17), *range(directory, len(whole))]:
        flipped = bytearray(whole)
        flipped[position] ^= 0x55
        (path := tmp_path / f"{position}.npz").write_bytes(flipped)
        try:
            loaded = ms.load(path)
        except ValueError:
            continue
        assert description(loaded) == description(VERSION_1["csr_float16"]), position


def test_an_array_that_runs_off_the_end_is_named_as_damage(tmp_path):
    damaged = bytearray((FILES / "version1" / "csr.npz").read_bytes())
    damaged[29] = 0x41  # the first member's data now starts 16 KiB later
    (path := tmp_path / "A.npz").write_bytes(damaged)
    with pytest.raises(ValueError, match=r"npz: the file is truncated or damaged"):
        ms.load(path)


def test_matrix_market_text(tmp_path):
    ms.save(tmp_path / "M.MTX.GZ", ms.CSRTensor([0, 1, 2], [2, 0], [-7, 0], (2, 3)))
    banner, comment, *rest = gzip.decompress((tmp_path / "M.MTX.GZ").read_bytes()).split(b"\n")
    assert banner == b"%%MatrixMarket matrix coordinate integer general"
    assert comment == b"% Saved by msparse. The last line ends with a line break."
    assert rest == [b"2 3 2", b"1 3 -7", b"2 1 0", b""]


@pytest.mark.parametrize("dtype", DTYPES)
def test_matrix_market_digits_are_exact(tmp_path, device, monkeypatch, dtype):
    monkeypatch.setattr(writer, "_ENTRIES_AT_ONCE", 128)
    values = random_bits(dtype, 300)
    wide = {"f": "float64", "c": "complex128"}.get(values.dtype.kind, "int64")
    with np.errstate(invalid="ignore"):
        expected = values.astype("uint64" if dtype == "uint64" else wide)
    for count in 300, 0:
        row = ms.CSRTensor([0, count], np.arange(count), values[:count], (1, 300))
        ms.save(tmp_path / "m.mtx", row.to(device))
        assert_array_equal(ms.load(tmp_path / "m.mtx").values, expected[:count], strict=True)
        ms.save(tmp_path / "m.mtx", ms.Tensor(values[:count].reshape(-1, 3)).to(device))
        loaded = ms.load(tmp_path / "m.mtx")
        assert_array_equal(loaded, expected[:count].reshape(-1, 3), strict=True)


def test_matrix_market_keeps_special_numbers(tmp_path):
    values = a([[-0.0, 5e-324, np.finfo(float).max, -np.inf, np.nan]])
    ms.save(tmp_path / "m.mtx", values)
    lines = (tmp_path / "m.mtx").read_text().splitlines()
    assert a([float(line) for line in lines[3:]]).tobytes() == values.tobytes()
    ms.save(tmp_path / "m.mtx", ms.CSRTensor([0, 5], np.arange(5), values[0], (1, 5)))
    assert ms.load(tmp_path / "m.mtx").values.asnumpy().tobytes() == values.tobytes()


@given(data=st.data(), shape=st.tuples(extents, extents), name=st.sampled_from(NAMES[1:]))
def test_matrix_market_holds_the_same_matrix(folder, device, format, data, shape, name):
    dense_axes = data.draw(st.integers(0, int(format == "coo")))
    matrix = data.draw(entries(format, shape, dense_axes=dense_axes))
    ms.save(folder / name, matrix.on(device))
    loaded = ms.load(folder / name)
    assert_array_equal(dense(loaded), matrix.dense, strict=True)
    assert loaded.nnz() == matrix.stored.sum()
    assert_array_equal(dense(scipy.io.mmread(folder / name, spmatrix=False)), matrix.dense)


def test_matrix_market_gets_duplicates_added_in_their_own_dtype(tmp_path):
    ms.save(tmp_path / "m.mtx", one_cell([True, True], "coo", "cpu"))
    assert ms.load(tmp_path / "m.mtx").values.tolist() == [1]


def test_matrix_market_of_a_huge_shape(tmp_path):
    ms.save(tmp_path / "m.mtx", ms.COOTensor([[10**15 - 1, 0], [0, 1]], [2, 3], (10**15, 10**15)))
    lines = (tmp_path / "m.mtx").read_text().splitlines()
    assert lines[2:] == [f"{10**15} {10**15} 2", "1 2 3", f"{10**15} 1 2"]


@pytest.mark.parametrize(
    ("name", "tensor", "error", "cause"),
    [(name, SAMPLE, ValueError, "end the name in") for name in ["m", "m.npy", "m.gz", "m.npz.gz"]]
    + [
        ("m.mtx", VERSION_1["csr_batch"], ValueError, r"one matrix, not shape \(2, 1, 3\)"),
        ("m.mtx.gz", [1.0], ValueError, r"not shape \(1,\); use .npz"),
        ("m.npz", sp.eye_array(2), TypeError, "from_scipy"),
        ("m.npz", {"weights": SAMPLE}, TypeError, "not dict"),
        ("m.npz", None, TypeError, "not NoneType"),
    ],
)
def test_refusals_write_nothing(tmp_path, name, tensor, error, cause):
    with pytest.raises(error, match=cause):
        ms.save(tmp_path / name, tensor)
    assert not list(tmp_path.iterdir())
