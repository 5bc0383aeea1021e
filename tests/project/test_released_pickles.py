"""Pickles made by release 0.1.0 load, though the modules that they name have moved."""

import functools
import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import msparse as ms

FILE = Path(__file__).parents[1] / "data" / "released.pickle"


@pytest.fixture(scope="module")
def released():
    return pickle.loads(FILE.read_bytes())


def test_every_function_class_and_method_is_todays(released):
    assert len(released["names"]) > 500
    for path, loaded in released["names"].items():
        module, name = path.split(":")
        assert loaded is functools.reduce(getattr, name.split("."), importlib.import_module(module))


def test_objects_keep_their_contents(released):
    objects = released["objects"]
    for name in ("dense", "csr", "coo", "leaf"):
        assert objects[name].to_dense().tolist() == [[1, 0], [2, 3]]
    assert objects["row"].to_dense().tolist() == [[0, 0], [2, 3]]
    assert (objects["leaf"].is_leaf, objects["leaf"].requires_grad) == (True, True)
    assert objects["pair"].indices.tolist() == [0, 1]
    assert objects["numba_type"] == numba.typeof(objects["csr"])
    assert (objects["initializer"].value, objects["device"]) == (4, "cuda:1")
    draws = (
        ms.rand(3, generator=it) for it in (objects["generator"], ms.Generator().manual_seed(7))
    )
    assert ms.equal(*draws)
    with objects["no_grad"]:
        assert not ms.is_grad_enabled()


def test_a_former_path_works_before_msparse_is_imported():
    script = r"import pickle; print(pickle.loads(b'cmsparse._tensors.csr\nCSRTensor\n.').__name__)"
    found = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(ms.__file__).parents[1]
    )
    assert found.strip() == b"CSRTensor"


def test_new_pickles_name_only_public_paths(released):
    names = [it for path, it in released["names"].items() if "interop" not in path]
    pickled = pickle.dumps(names, protocol=4)
    assert b"._" not in pickled
    assert pickle.loads(pickled) == names
