"""The scripts in examples/ run, and print what they promise."""

import runpy
import sys
from pathlib import Path

import pytest

from msparse.interop.scipy import accelerate

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_quickstart(run_example):
    assert "the row sums are [10.0, 2.0]" in run_example("quickstart.py")


def test_pagerank_on_a_generated_graph(run_example):
    assert "Agrees with SciPy" in run_example("pagerank.py")


def test_pagerank_on_a_file(run_example, tmp_path):
    path = tmp_path / "one-link.mtx"
    path.write_text("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n")
    # r0 = (1 - 0.85 r0) / 2, so r1 = 1 - 1 / 2.85.
    assert "node        1  rank 0.649123" in run_example("pagerank.py", path)


def test_every_preconditioner_heats_the_plate_alike(run_example, tmp_path):
    output = run_example("poisson_cg.py", "--points", 40, "--plot", tmp_path / "plot.png")
    plain, jacobi, ic0 = (line.split() for line in output.splitlines())
    assert plain[-1] == jacobi[-1] == ic0[-1]
    assert int(plain[3]) > int(jacobi[3]) > int(ic0[3])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_beam_stiffens_without_more_material(run_example, tmp_path):
    arguments = "--height", 8, "--steps", 15, "--plot", tmp_path / "beam.png"
    volume, deflection = run_example("topology_optimization.py", *arguments).splitlines()
    *_, first, _, last = deflection.split()
    assert "fills 40%" in volume
    # By beam theory, a uniform cantilever deflects by 4 L³ / (E h³), and shear adds a little.
    assert float(first) == pytest.approx(4 * 3**3 / 0.4**3, rel=0.12)
    assert float(last) < float(first) / 2
    assert (tmp_path / "beam.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "epochs"), [("gcn.py", 60), ("graph_attention.py", 30)])
def test_a_network_learns_a_generated_graph(run_example, name, epochs):
    output = run_example(name, "--seeds", 1, "--epochs", epochs)
    assert float(output.rpartition(": ")[2].strip("%\n")) > 80  # chance is 14%


def test_the_pyg_model_learns_a_generated_graph(run_example):
    pytest.importorskip("torch_geometric")
    output = run_example("pyg_model.py", "--nodes", 1000, "--epochs", 30)
    assert int(output.split()[-1].strip("%")) > 80  # chance is 12%


def test_the_point_cloud_is_segmented(run_example, tmp_path):
    output = run_example("point_cloud.py", "--steps", 40, "--plot", tmp_path / "scene.png")
    assert int(output.split()[-1].strip("%")) > 80  # half of the voxels are floor
    assert (tmp_path / "scene.png").read_bytes().startswith(b"\x89PNG")


def test_mixture_of_experts_learns(run_example):
    first, *_, last = run_example("mixture_of_experts.py", "--steps", 150).splitlines()
    assert float(last.split()[-1]) < float(first.split()[-1]) / 10


def test_sklearn_finds_the_same_under_the_switch(run_example):
    pytest.importorskip("sklearn")
    plain = run_example("text_topics.py", "--texts", 1000)
    with accelerate():
        assert run_example("text_topics.py", "--texts", 1000) == plain
    accuracy, *topics = plain.splitlines()
    assert float(accuracy.split()[-1].strip("%")) > 80  # chance is 12%
    assert len(topics) == 8


def test_recommendations_suit_the_users(run_example):
    assert int(run_example("recommend.py").splitlines()[-1].partition("%")[0]) > 95


def test_embeddings_rank_held_out_items(run_example):
    output = run_example("matrix_factorization.py", "--epochs", 2)
    assert int(output.split()[-1].strip("%")) > 85  # chance is 50%


def test_graph_algorithms_on_a_file(run_example, tmp_path):
    path = tmp_path / "graph.mtx"
    path.write_text("%%MatrixMarket matrix coordinate real general\n4 4 3\n1 2 1\n2 3 0\n1 3 5\n")
    assert run_example("graph_algorithms.py", path).splitlines() == [
        "1 triangles",
        "node 0 reaches 3 nodes, the farthest at 1.000",
    ]
