"""The benchmarks of single calls and of whole jobs run end to end, and reject wrong answers."""

import pytest
import scipy.sparse as sp

from benchmarks import calls, jobs, pyg, pytorch, solvers, structure


def rows(capsys):
    return [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[4:]]


def test_every_call_gets_a_row(capsys):
    calls.main(["--entries", "3000", "--seconds", "0.001"])
    assert [row[0].strip(" `") for row in rows(capsys)] == [call.msparse for call in calls.CALLS]


def test_a_wrong_result_is_not_timed(tmp_path):
    with pytest.raises(AssertionError, match="-A"):
        calls.seconds_per_call(calls.Call("-A", "A"), calls.operands(3000, tmp_path), 0.001)


def test_a_job_gets_a_row(capsys):
    jobs.main(["--only", "lsqr", "--entries", "60000", "--rounds", "1"])
    assert [row[0].strip() for row in rows(capsys)] == ["lsqr", "Geometric mean of `accelerate`"]


@pytest.mark.parametrize("job", jobs.JOBS)
def test_both_sides_of_each_sklearn_scipy_or_pytorch_job_agree(job):
    pytest.importorskip({"embeddings": "torch", "PyG": "torch_geometric"}.get(job, "sklearn"))
    usual, ours = (jobs.run_here(job, side, 60_000)["answer"] for side in jobs.SIDES)
    assert ours == pytest.approx(usual, rel=1e-3)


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
