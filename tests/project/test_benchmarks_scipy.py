"""The benchmarks of single calls and of whole jobs run end to end, and reject wrong answers."""

import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from benchmarks import calls, jobs, pyg, pytorch, solvers, structure
from benchmarks.switch import __main__ as switch
from benchmarks.switch import calls as switch_calls
from msparse.interop.scipy import accelerate


def rows(capsys):
    return [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[4:]]


def test_every_call_gets_a_row(capsys):
    calls.main(["--entries", "3000", "--seconds", "0.001"])
    assert [row[0].strip(" `") for row in rows(capsys)] == [call.msparse for call in calls.CALLS]


def test_a_wrong_result_is_not_timed(tmp_path):
    with pytest.raises(AssertionError, match="-A"):
        calls.seconds_per_call(calls.Call("-A", "A"), calls.operands(3000, tmp_path), 0.001)


def test_a_job_gets_a_row(capsys):
    jobs.main(["--only", "heat", "--entries", "60000", "--rounds", "1"])
    assert [row[0].strip() for row in rows(capsys)] == ["heat"]


@pytest.mark.parametrize("job", jobs.JOBS)
def test_both_sides_of_each_scipy_or_pytorch_job_agree(job):
    pytest.importorskip({"embeddings": "torch", "PyG": "torch_geometric"}.get(job, "scipy"))
    usual, ours = (jobs.run_here(job, side, 60_000)["answer"] for side in jobs.SIDES)
    assert ours == pytest.approx(usual, rel=1e-3)


def test_a_job_is_timed_with_and_without_the_switch(capsys):
    switch.main(["--only", "one row", "--entries", "3000", "--rounds", "1"])
    assert [row[0].strip() for row in rows(capsys)] == ["one row"]


def test_every_call_is_timed_with_and_without_the_switch(capsys):
    switch_calls.main(["--sizes", "600", "--seconds", "0.001"])
    assert [row[0].strip(" `") for row in rows(capsys)[1:]] == switch_calls.CALLS


@pytest.mark.parametrize("job", switch.JOBS)
@pytest.mark.filterwarnings("ignore")  # of iterations that are capped on purpose
def test_the_switch_changes_no_bit_in_sklearn_and_other_libraries(job, monkeypatch):
    pytest.importorskip({"PageRank": "sknetwork", "pyamg set-up": "pyamg"}.get(job, "sklearn"))
    monkeypatch.setattr("msparse.interop.scipy._hooks.LEAST_NANOSECONDS", 0)
    call = switch.JOBS[job](30_000)
    expected = call()
    with accelerate() as on:
        assert_array_equal(call(), expected)
    assert "  msparse" in on.report()


def test_structure_is_timed_beside_its_peer(capsys):
    structure.main(["--only", "tril", "--rounds", "1", "--seconds", "0.001"])
    ((call, peer, speed, *_),) = rows(capsys)
    assert (call.strip(" `"), peer.strip()) == ("sparse.tril(A)", "scipy")
    assert float(speed.strip(" x")) > 0


def test_solvers_are_timed_beside_their_peer(capsys):
    solvers.main(["--only", "gmres", "--side", "3", "--rounds", "1"])
    *systems, mean = rows(capsys)
    assert [len(set(row[4].split()) - {"and"}) for row in systems] == [1, 1]  # equal iterations
    assert float(mean[5].strip(" x")) > 0


def test_pytorch_layers_and_small_calls_are_timed(capsys):
    pytest.importorskip("torch")
    pytorch.main(["--batches", "2", "--rounds", "1", "--seconds", "0.001"])
    first, second, *_, last = rows(capsys)
    assert [first[0].strip(), second[0].strip()] == ["768, 3072", "3072, 768"]
    assert last[0].strip(" `") == "torch.sparse.mm"


def test_pyg_layers_are_timed_in_each_way(tmp_path):
    pytest.importorskip("torch_geometric")
    sp.save_npz(path := tmp_path / "graph.npz", sp.random_array((30, 30), density=0.1, rng=0))
    theirs, _, ours = (pyg.run_here(str(path), way, 0) for way in pyg.WAYS)
    for layer in pyg.LAYERS:
        assert ours[layer][1] == pytest.approx(theirs[layer][1], rel=1e-4)  # the loss
