"""The benchmarks that print a table run end to end, and reject wrong answers."""

import math
import pickle
from functools import partial
from pathlib import Path

import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from benchmarks import (
    calls,
    cores,
    dense,
    jobs,
    layers,
    matrices,
    solvers,
    startup,
    structure,
    switch,
    switch_calls,
)
from benchmarks.__main__ import COMMANDS
from benchmarks.harness import processes
from benchmarks.harness.processes import Measured
from msparse.interop.scipy import accelerate

ONCE = "--rounds 1 --seconds 0"


@pytest.fixture
def rows_of(capsys, monkeypatch):
    """Runs a benchmark, and returns the cells below its first header.

    All sides run in this process, which saves starting and importing for each. They still go
    through pickles, and the tests of the harness cover real processes.
    """

    def run_here(name, function, *arguments):
        result = pickle.loads(pickle.dumps(partial(function, *arguments)))()
        return pickle.loads(pickle.dumps(result))

    def run(command):
        assert COMMANDS.run(command.split()) == 0
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
        return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines[2:]]

    monkeypatch.setattr(processes, "run_apart", run_here)
    return run


def test_every_call_gets_a_row(rows_of):
    rows = rows_of("calls --entries 3000 --seconds 0")
    assert [row[0] for row in rows] == [call.msparse for call in calls.CALLS]


def test_the_projection_has_a_row_for_each_call(rows_of):
    rows = rows_of("cores --entries 3000 --seconds 0")
    assert [row[0] for row in rows] == [*cores.CALLS, "Geometric mean"]


def test_the_projection_credits_only_the_threads_that_have_items():
    ledger = cores.Ledger()
    ledger.share(1.0, items=1, threads=16)
    ledger.share(1.0, items=4, threads=16)
    ledger.share(1.0, items=20, threads=16)
    assert ledger.saved == pytest.approx(0.75 + 0.9)


def test_a_wrong_call_is_not_timed(tmp_path):
    with pytest.raises(AssertionError, match="-A"):
        calls.row(calls.Call("-A", "A"), calls.operands(3000, tmp_path), 0)


def test_every_dense_operation_gets_a_row(rows_of):
    _, *rows = rows_of("dense --side 8 --seconds 0")
    assert [row[0] for row in rows] == [each.msparse for each in dense.OPERATIONS]
    assert all(float(row[2]) > 0 for row in rows)


def test_a_wrong_dense_operation_is_not_timed():
    with pytest.raises(AssertionError, match="ones_like"):
        dense.seconds_per_call(dense.Operation("ms.ones_like(x)", "x"), 4, 0)


@pytest.mark.parametrize("job", jobs.JOBS)
def test_both_sides_of_each_scipy_or_pytorch_job_agree(job, rows_of):
    pytest.importorskip({"embeddings": "torch", "PyG": "torch_geometric"}.get(job, "scipy"))
    assert [row[0] for row in rows_of(f"jobs --only {job} --entries 60000 --rounds 1")] == [job]


def test_a_job_is_timed_with_and_without_the_switch(rows_of):
    assert [row[0] for row in rows_of(f"switch --only row --entries 3000 {ONCE}")] == ["one row"]


def test_every_call_is_timed_with_and_without_the_switch(rows_of):
    rows = rows_of("switch_calls --sizes 600 --seconds 0")
    assert [row[0] for row in rows] == switch_calls.CALLS


@pytest.mark.parametrize("job", switch.JOBS)
@pytest.mark.filterwarnings("ignore")  # of iterations that are capped on purpose
def test_the_switch_changes_no_bit_in_sklearn_and_other_libraries(job, monkeypatch):
    pytest.importorskip({"PageRank": "sknetwork", "pyamg set-up": "pyamg"}.get(job, "sklearn"))
    monkeypatch.setattr("msparse.interop.scipy._hooks.takes_every_call", True)
    call = switch.JOBS[job](30_000)
    expected = call()
    with accelerate() as on:
        assert_array_equal(call(), expected)
    assert "  msparse" in on.report()


def test_structure_is_timed_beside_its_peer(rows_of, monkeypatch):
    monkeypatch.setitem(matrices.GENERATED_FOR, "cpu", (matrices.TINY, {}))
    ((call, peer, speed, *_),) = rows_of(f"structure --only tril {ONCE}")
    assert (call, peer) == ("sparse.tril(A)", "scipy")
    assert float(speed.strip("x")) > 0


def test_a_row_with_no_path_adds_nothing_to_the_answer():
    assert structure.total(structure.ms.tensor([1.0, math.inf, 2.0])) == 3


def test_a_call_that_no_matrix_suits_gets_a_row(rows_of, monkeypatch):
    wide = {"wide": partial(matrices.uniform, 20, 30, 0.2)}
    monkeypatch.setitem(matrices.GENERATED_FOR, "cpu", (wide, {}))
    monkeypatch.setattr(structure, "CALLS", [structure.Call("L", "scipy", ("L",), needs="L")])
    assert rows_of(f"structure {ONCE}")[0][:2] == ["L", "no matrix suits it"]


@pytest.mark.parametrize(
    ("times", "last_cell"),
    [
        ([(1, 9), (1, math.nan), (math.nan, math.nan)], "3x, met"),
        ([(1, 9), (math.nan, 9)], "3x, missed"),
        ([(math.nan, 9)], "unsolved by msparse"),
    ],
)
def test_a_system_that_only_the_peer_solves_misses_the_target(times, last_cell, monkeypatch):
    results = {str(pair): list(map(Measured, pair)) for pair in times}
    monkeypatch.setattr(solvers, "compare", lambda *_: results)
    *_, last = solvers.rows("cg", {}, rounds=1, seconds=0)
    assert last[-1] == last_cell


def test_solvers_are_timed_beside_their_peer(rows_of):
    *systems, mean = rows_of(f"solvers --only gmres --side 3 {ONCE}")
    assert [len(set(row[2].split(" and "))) for row in systems] == [1, 1]  # equal iterations
    assert float(mean[5].strip("x")) > 0


def test_multigrid_is_timed_with_and_without_a_known_pattern(rows_of):
    row, _ = rows_of(f"multigrid --only Anisotropic --side 12 {ONCE}")
    assert row[1] == "1,728"
    assert "inf" not in row[2] + row[3]


def test_solve_is_timed_beside_the_methods_that_it_chooses_among(rows_of, tmp_path):
    sp.save_npz(tmp_path / "ring.npz", sp.csr_array(sp.eye_array(9, k=1) + sp.eye_array(9, k=-8)))
    command = f"choosing --matrices {tmp_path} --only Stokes ring --side 4 --columns 2 --rounds 1"
    *systems, mean = rows_of(command)
    assert [row[0] for row in systems][1:] == ["Stokes 3-D", "ring, diffusion", "ring, PageRank"]
    assert 0 < float(mean[-2].strip("x")) < math.inf


def test_a_layer_is_checked_and_timed_beside_its_loop(rows_of, monkeypatch):
    for name in ("GROUPS", "FEATURES", "HIDDEN"):
        monkeypatch.setattr(layers, name, 16)
    (row,) = rows_of(f"layers --only grouped_mm {ONCE}")
    assert row[-1].startswith("3x, m")


def test_pytorch_layers_and_small_calls_are_timed(rows_of, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("benchmarks.pytorch.HIDDEN", 32)
    first, second, *_, last = rows_of(f"pytorch --batches 2 {ONCE}")
    assert [first[0], second[0], last[0]] == ["768, 32", "32, 768", "torch.sparse.mm"]


def test_a_convolution_agrees_with_one_written_in_pytorch(rows_of):
    pytest.importorskip("torch")
    *_, first, second, mean = rows_of(f"convolution --sizes 300 --columns 3 {ONCE}")
    assert [row[1].split(",")[0] for row in (first, second)] == ["Submanifold", "Stride 2"]
    assert mean[-1].startswith("2x, m")


def test_attention_is_checked_and_timed_beside_pytorch(rows_of, monkeypatch):
    pytest.importorskip("torch")
    for name, value in {"TOKENS": 64, "HEADS": 2, "DENSITY": 0.4}.items():
        monkeypatch.setattr(f"benchmarks.attention.{name}", value)
    rows = rows_of(f"attention {ONCE}")
    assert [row[1] for row in rows] == ["shared", "stacked"] * 2
    assert all(row[-1].startswith("3x, m") for row in rows)


def test_pyg_layers_are_timed_in_each_way(rows_of, tmp_path, monkeypatch):
    pytest.importorskip("torch_geometric")
    monkeypatch.setattr("benchmarks.pyg.BATCH_NODES", 30)
    monkeypatch.setattr("benchmarks.pyg.BATCH_EDGES", 90)
    monkeypatch.chdir(tmp_path)
    sp.save_npz("graph.npz", sp.random_array((30, 30), density=0.1, rng=0))
    *rows, mean, worst = rows_of("pyg graph.npz --only RGCN --seconds 0")
    assert [row[0] for row in rows[:3]] == ["graph", "A new graph each step", "Molecules"]
    assert (mean[-1][:5], worst[-1][:7]) == ("7x, m", "1.2x, m")


@pytest.mark.parametrize(
    ("per_run", "counts", "verdict"), [(3, "4310", "0, met"), (1, "4111", "0, missed")]
)
def test_start_up_counts_the_kernels_of_each_run(per_run, counts, verdict, monkeypatch):
    def python(arguments, bytecode, kernels, defers=True):
        """A program of four kernels, which compiles only some in each run if it defers."""
        (Path(kernels) / "not-a-kernel").touch()
        files = [Path(kernels, f"{number}.nbc") for number in range(4)]
        missing = [file for file in files if not file.exists()]
        for file in missing[:per_run] if defers and "warmup" not in arguments else missing:
            file.touch()

    monkeypatch.setattr(startup, "python", python)
    rows = list(startup.program_rows(["examples/quickstart.py"], "", rounds=2))
    assert [row[4] for row in rows] == [*counts, "0"]
    assert [row[5] for row in rows] == ["-", "-", "-", verdict, "-"]
    assert [row[3].partition(",")[0] for row in rows] == ["-", "1.5 s", "-", "-", "-"]
    in_image = startup.image_rows(["examples/quickstart.py"], "x86-64-v3", "", rounds=2)
    assert [row[3:] for row in in_image] == [(str(per_run), "-"), ("0", "0, met")]
