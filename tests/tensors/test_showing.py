"""Pictures of patterns, summaries in notebooks, and the report of the configuration."""

import re
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import SAMPLE, Entries, any_entries, dense, sparse

import msparse as ms
from msparse._base import cuda_loader
from msparse._tensors import spy
from msparse.kernels_cpu.compiler import layer, threads


def picture(tensor):
    """The densities that spy draws, after rendering them."""
    ax = Figure().subplots()
    assert tensor.spy(ax) is ax
    ax.figure.draw_without_rendering()
    (image,) = ax.images
    assert (np.ma.getmaskarray(image.get_array()) == (image.get_array().data == 0)).all()
    return image.get_array().filled(0)


def mean_counts(entries, most):
    """The mean number of entries in the cells of each block, by way of a dense array."""
    axes = entries.positions.shape[1]
    counts = np.zeros(entries.shape[:axes])
    np.add.at(counts, tuple(entries.positions.T), 1)
    counts = counts[:, None] if axes == 1 else counts.mean(tuple(range(axes - 2)))
    height, width = (-(-extent // most) for extent in counts.shape)
    bands = np.split(counts, range(height, len(counts), height))
    cuts = range(width, counts.shape[1], width)
    return np.array([[block.mean() for block in np.split(band, cuts, 1)] for band in bands])


def test_a_small_matrix_has_a_block_for_each_cell(format, device):
    stored = (SAMPLE != 0).any(1, keepdims=True) if format == "row" else SAMPLE != 0
    assert picture(sparse(SAMPLE, format, device)).tolist() == stored.tolist()


@given(st.data(), st.integers(1, 5), st.sampled_from([1, 5, 100]))
def test_blocks_hold_the_mean_count(format, device, data, most, run):
    entries = data.draw(any_entries(format))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spy, "_RUN", run)
        found = spy.block_densities(entries.on(device)._pattern, most)
    has_cells = len(entries.values) and 0 not in entries.shape[:2]
    assert_allclose(found, mean_counts(entries, most) if has_cells else [[0]])


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_a_large_matrix_is_binned(format, device):
    positions = np.argwhere(np.random.default_rng(0).random((700, 301)) < 0.01)
    entries = Entries(format, positions, np.zeros(len(positions)), (700, 301))
    assert_allclose(picture(entries.on(device)), mean_counts(entries, 256))


@pytest.mark.parametrize("extent", [10**12, 2**63 - 1])
def test_a_huge_shape_costs_only_its_entries(extent, device):
    corners = ms.COOTensor([[0, extent - 1], [extent - 1, 0]], [1.0, 2.0], (extent, extent))
    found = picture(corners.to(device))
    assert np.argwhere(found).tolist() == [[0, 255], [255, 0]]
    assert_allclose(found[0, 255], (256 / extent) ** 2)


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0)])
def test_an_empty_tensor_is_blank(shape, format, device):
    assert not picture(sparse(np.zeros(shape), format, device)).any()


def test_spy_makes_a_figure_with_row_zero_on_top():
    pyplot.switch_backend("agg")
    ax = sparse(SAMPLE, "csr", "cpu").spy()
    pyplot.close(ax.figure)
    assert (ax.get_xlim(), ax.get_ylim()) == ((-0.5, 3.5), (2.5, -0.5))
    assert ax.images[0].colorbar is not None


def test_spy_names_what_it_lacks(monkeypatch):
    a = sparse(SAMPLE, "csr", "cpu")
    with pytest.raises(TypeError, match="one Matplotlib Axes, not Figure"):
        a.spy(Figure())
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match='extra "plot"'):
        a.spy()


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_showing_copies_no_index_array(format, monkeypatch, peak_bytes):
    monkeypatch.setattr(spy, "_RUN", 1000)
    cells = np.ones((1000, 500))
    a = Entries(format, np.argwhere(cells), cells.ravel(), cells.shape).on("cpu")
    assert peak_bytes(lambda: (spy.block_densities(a._pattern, 16), a._repr_html_())) < a.nnz()


def facts(tensor):
    html = tensor._repr_html_()
    names = re.findall(r"<th>(.*?)</th>", html)
    return dict(zip(names[1:-1], re.findall(r"<td>(.*?)</td>", html), strict=True))


def test_a_notebook_sums_up_a_sparse_tensor(format, device):
    a = sparse(SAMPLE, format, device)
    stored, share, size = {
        "csr": ("5", "41.7%", "76 B"),
        "coo": ("5", "41.7%", "80 B"),
        "row": ("2", "66.7%", "72 B"),
    }[format]
    assert facts(a) == {
        "shape": "(3, 4)",
        "dtype": "float64",
        "device": str(a.device),
        "stored": stored,
        "density": share,
        "size": size,
    }
    assert "values=[" in a._repr_html_()
    assert facts(a.requires_grad_())["requires_grad"] == "True"
    assert facts(sparse(np.zeros((0, 3)), format, device))["density"] == "0%"


@pytest.mark.parametrize("shape", [(), (0,), (3, 2), (5000,), (40, 7, 6)])
def test_a_notebook_shows_what_numpy_would(shape, device):
    array = np.random.default_rng(0).random(shape)
    assert (
        f"<pre>{np.array2string(array, separator=', ')}</pre>" in dense(array, device)._repr_html_()
    )


def test_a_summary_is_short_even_where_numpy_cannot_abbreviate():
    tensor = ms.from_numpy(np.broadcast_to(0.0, (2,) * 30))
    assert facts(tensor)["size"] == "8 GiB"
    assert len(tensor._repr_html_()) < 500


@pytest.fixture
def config(capsys):
    def read():
        ms.show_config()
        return dict(
            re.split(r": +", line, maxsplit=1) for line in capsys.readouterr().out.splitlines()
        )

    return read


def test_the_configuration(config):
    found = config()
    assert found["msparse"] == ms.__version__
    for module in (numba, np, scipy):
        assert f"{module.__name__} {module.__version__}" in found["Libraries"]
    assert found["SIMD width"] in ("128 bits", "256 bits", "512 bits")
    assert found["Threading layer"] in ("omp", "msparse's own")
    assert "msparse" in found["Cache folder"]
    assert found["GPU"].startswith("cuda:0" if ms.cuda_is_available() else "none")


def test_the_configuration_lists_gpus(config, monkeypatch):
    card = {"name": b"Card", "major": 9, "minor": 0, "totalGlobalMem": 80 << 30}
    cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceProperties=lambda index: card))
    backend = SimpleNamespace(device_count=lambda: 2, xp=SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(cuda_loader, "backend", backend)
    assert config()["GPU"] == "cuda:0 Card, sm_90, 80 GiB; cuda:1 Card, sm_90, 80 GiB"


def test_the_configuration_reports_what_is_broken(config, monkeypatch):
    def fail():
        raise OSError("cannot open\nthe library")

    monkeypatch.setattr(cuda_loader, "load", fail)
    monkeypatch.setattr(layer, "is_usable", fail)
    found = config()
    assert found["GPU"] == found["Threading layer"] == "none (OSError: cannot open the library)"


def test_a_forked_process_starts_no_threads(config, monkeypatch):
    monkeypatch.setattr(threads.pool, "forked", True)
    assert config()["Threading layer"] == "none, in a forked process"
