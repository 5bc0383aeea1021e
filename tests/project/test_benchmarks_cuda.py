"""The GPU benchmark's own logic, on simulated GPUs."""

import json

import numpy as np
import pytest

import msparse as ms
from benchmarks import matrices
from benchmarks.__main__ import COMMANDS
from benchmarks.libraries import is_installed
from benchmarks.suite import operations
from benchmarks.suite.results import Case


@pytest.fixture
def simulated_benchmark(simulated_workers, tmp_path, monkeypatch):
    monkeypatch.setattr(operations, "MIN_GPU_ENTRIES", 1000)
    monkeypatch.setattr(operations, "MAX_SCALAR_PRODUCTS", 1000)
    small = {"small": lambda: matrices.uniform_rows(30, 3)}
    large = {"large": lambda: matrices.uniform_rows(1500, 4)}
    monkeypatch.setitem(matrices.GENERATED_FOR, "cuda", (small, large))

    def run(options):
        quick = "--device cuda --dtypes float32 --columns 16 --threads 1 --rounds 2 --seconds 0"
        status = COMMANDS.run(
            ["products", *quick.split(), *options.split(), "--output", str(tmp_path)]
        )
        cases = json.loads((tmp_path / "results.json").read_text())["cases"]
        text = (tmp_path / "results.md").read_text(encoding="utf-8")
        return status, {case["operation"]: case for case in cases}, text

    return run


def timed_libraries(case):
    return {timing["library"] for timing in case["timings"]}


def test_a_run_names_the_card_and_the_gpu_targets(simulated_benchmark, tmp_path):
    status, cases, text = simulated_benchmark("")

    assert status == 0
    used = {key: case["matrix"] for key, case in cases.items()}
    assert used == {"mv": "large", "mm": "large", "spgemm": "small"}
    libraries = {"msparse", *filter(is_installed, ["cupy", "torch"])}
    assert all(timed_libraries(case) == libraries for case in cases.values())
    assert "GPU: Simulated, 50 MB of L2 cache" in text
    assert "driver for CUDA 13.0" in text
    assert (text.count("| 1.2x, m"), text.count("| 1.0x, m")) == (1, 2)
    assert "| mv | large | float32 |" in text.partition("copy on the GPU")[2]
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_peers_that_lack_memory_or_cannot_start_are_named(
    simulated_benchmark, tmp_path, monkeypatch
):
    monkeypatch.setenv("PEER_FAULT", "no memory")
    (tmp_path / "torch.py").write_text("raise ImportError('broken')")

    status, cases, text = simulated_benchmark("--operations spgemm mv")

    assert status == 0
    assert timed_libraries(cases["spgemm"]) == {"msparse"}
    assert timed_libraries(cases["mv"]) == {"msparse", "cupy"}
    assert "cupy: OutOfMemoryError" in text
    assert "Peer skipped, torch" in text or "Peers skipped, not installed: torch" in text


def test_one_wrong_element_fails_the_run(simulated_benchmark, monkeypatch):
    monkeypatch.setenv("PEER_FAULT", "wrong mm")
    status, cases, text = simulated_benchmark("--peers cupy --operations mm")
    assert status == 1
    assert timed_libraries(cases["mm"]) == {"msparse"}
    assert "wrong values in 1 rows, first in row 1499" in text


@pytest.mark.parametrize(
    ("failure", "is_fault"),
    [
        ("cupy: CuSparseError: CUSPARSE_STATUS_INSUFFICIENT_RESOURCES", False),
        ("torch: RuntimeError: CUDA error: insufficient resources when calling", False),
        ("torch: RuntimeError: CUDA error: an illegal memory access", True),
        ("msparse: OutOfMemoryError: Out of memory", True),
    ],
)
def test_only_a_peer_may_run_out_of_memory(failure, is_fault):
    assert Case("mv", "a", "float32", failures=[failure]).has_fault == is_fault


def test_uniform_rows_are_sorted_and_equally_long():
    matrix = matrices.uniform_rows(50, 4)
    assert np.diff(matrix.indptr).tolist() == [4] * 50
    assert matrix.has_sorted_indices


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--device cuda", "needs an NVIDIA GPU"),
        ("--device cuda --peers mkl", "nothing matches 'mkl'; there are cupy; torch"),
        ("--device cuda --operations mv-tiny", "nothing matches 'mv-tiny'"),
        ("--peers cupy", "nothing matches 'cupy'"),
    ],
)
def test_what_cannot_run_is_refused(options, message, monkeypatch):
    monkeypatch.setattr(ms, "cuda_is_available", lambda: False, raising=False)
    with pytest.raises(SystemExit, match=message):
        COMMANDS.run(["products", *options.split()])
