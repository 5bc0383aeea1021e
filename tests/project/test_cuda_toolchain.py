"""CUDA libraries that cannot work together are refused by name. No GPU is needed."""

from importlib import import_module
from importlib.util import find_spec

import pytest

import msparse as ms
from msparse._base import cuda_loader

pytestmark = pytest.mark.skipif(
    not (find_spec("numba_cuda") and find_spec("cupy")), reason="needs numba-cuda and CuPy"
)


@pytest.fixture
def toolchain(monkeypatch):
    """With a back end that finds a GPU and is yet to be loaded."""
    monkeypatch.setattr("msparse.kernels_cuda.device_count", lambda: 1)
    monkeypatch.setattr("msparse.kernels_cuda.chosen_device", lambda: 0)
    monkeypatch.setattr("msparse.kernels_cuda.require_supported", lambda index: None)
    monkeypatch.setattr(cuda_loader, "backend", None)
    return import_module("msparse.kernels_cuda.toolchain")


@pytest.fixture
def pretend(toolchain, monkeypatch):
    def releases(*versions):
        found = dict(zip(["CuPy", "NVVM", "nvJitLink"], versions, strict=True))
        monkeypatch.setattr(toolchain, "releases", lambda: found)

    return releases


def test_the_installed_libraries_pass(toolchain):
    assert ms.cuda_is_available()
    assert {major for major, _ in toolchain.releases().values()} in ({12}, {13})


@pytest.mark.parametrize(
    "versions",
    [[(12, 9), (12, 8), (12, 8)], [(13, 2), (13, 0), (13, 5)], [(13, 0), (13, 9), (13, 10)]],
)
def test_one_major_version_with_a_new_enough_linker_loads_once(versions, pretend):
    pretend(*versions)
    backend = cuda_loader.load()
    pretend((12, 0), (13, 0), (12, 0))
    assert cuda_loader.load() is backend


@pytest.mark.parametrize(
    ("versions", "message"),
    [
        ([(13, 2), (13, 5), (12, 8)], "mixed.*NVVM of CUDA 13.5, nvJitLink of CUDA 12.8"),
        ([(12, 9), (12, 9), (13, 0)], "mixed.*nvJitLink of CUDA 13.0"),
        ([(12, 9), (13, 5), (13, 5)], "mixed.*CuPy of CUDA 12.9"),
        ([(13, 2), (13, 5), (13, 0)], "older than NVVM.*nvJitLink of CUDA 13.0"),
    ],
)
def test_a_mismatch_names_its_cause_and_remedy(versions, message, pretend):
    pretend(*versions)
    assert not ms.cuda_is_available()
    with pytest.raises(RuntimeError, match=rf"{message}.*pip install \"\.\[cuda13,torch\]"):
        ms.ones(1).to("cuda")


def test_a_library_that_fails_is_named(toolchain, monkeypatch):
    def fail():
        raise OSError("no libnvJitLink")

    monkeypatch.setattr(toolchain, "releases", fail)
    assert not ms.cuda_is_available()
    with pytest.raises(RuntimeError, match=r"no libnvJitLink.*pip install"):
        cuda_loader.load()
