"""The benchmark of products runs end to end, rejects wrong answers and gets its sums right."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import msparse as ms
from benchmarks import matrices
from benchmarks.__main__ import COMMANDS
from benchmarks.libraries import PEERS_ON, Library
from benchmarks.libraries.msparse import Adapter
from benchmarks.suite import report
from benchmarks.suite.checks import (
    WrongResultError,
    expect_dense_product,
    expect_sparse_product,
    fingerprint,
)
from benchmarks.suite.measure import first_turn, is_contender
from benchmarks.suite.operations import OPERATIONS
from benchmarks.suite.results import Case, Run, Timing, merged, products_to_pay_off, summarise
from benchmarks.suite.timer import Timer
from benchmarks.suite.worker import Worker


@pytest.fixture(params=["float32", "float64"])
def matrix(request):
    return matrices.with_random_values(matrices.uniform(40, 1500, 0.02), request.param)


def timed_case(name="a", operation="mv", **seconds):
    timings = [Timing(library, "call", [value]) for library, value in seconds.items()]
    return Case(operation, name, "float32", timings=timings)


def summary_of(cases, processor="AMD EPYC"):
    return list(report.summary_rows(Run({"Processor": processor}, [], cases=cases)))


def test_a_small_run_writes_tables_json_and_chart(tmp_path, monkeypatch):
    monkeypatch.setitem(PEERS_ON, "cpu", ["scipy", "aocl", "absent"])
    suites = {"small": lambda: matrices.uniform(50, 70, 0.1)}, {"skipped": None}
    monkeypatch.setitem(matrices.GENERATED_FOR, "cpu", suites)
    cases = "products --skip skipped --dtypes float32 --columns 3 16 200 --no-first-calls"
    quick = "--threads 1 --rounds 2 --seconds 0"

    assert COMMANDS.run([*cases.split(), *quick.split(), "--output", str(tmp_path)]) == 0

    run = Run.load(tmp_path / "results.json")
    assert [case.failures for case in run.cases] == [[]] * len(OPERATIONS)
    cases = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert {case["operation"] for case in cases} == set(OPERATIONS)
    for case in cases:
        rounds = {timing["library"]: len(timing["rounds"]) for timing in case["timings"]}
        has_scipy = OPERATIONS[case["operation"]].only_peer != "torch"
        assert rounds == ({"msparse": 2, "scipy": 2} if has_scipy else {"msparse": 2})
    text = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert "Peers skipped, not installed: absent" in text
    assert "aocl" not in text
    assert "| mm after optimize(), 16 columns | float32 |" in text
    assert [row[0] for row in report.pay_off_rows(run.cases)] == ["small", "small, 16 columns"]
    assert all(f"## {operation.title}" in text for operation in OPERATIONS.values())
    compared = [operation for operation in OPERATIONS.values() if operation.only_peer != "torch"]
    assert all(f"| {operation.title} | float32 |" in text for operation in compared)
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    assert report.markdown(run) == text.strip()
    by_key = {case.operation: case for case in run.cases}
    assert [by_key[key].columns for key in ("mm-odd", "mm", "mm-wide")] == [3, 16, 200]
    stored = by_key["mv-transposed"].timings
    assert {timing.call for timing in stored if timing.library == "scipy"} == {"@", "stored, @"}
    spellings = [by_key[key] for key in ("mv-transposed-inline", "vector-matrix")]
    assert spellings[0].fastest_peer == spellings[1].fastest_peer  # one timing serves both
    assert [case.subject.call for case in spellings] == ["T, @", "x @ A"]


def test_partial_runs_merge_and_the_later_case_counts(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(report.chart, "draw", lambda run, path: None)
    machine = {"Processor": "any", "Threads": "2"}
    first = [timed_case(msparse=4, scipy=2), timed_case(operation="spgemm", msparse=1, scipy=3)]
    report.write(Run(machine, ["scipy"], cases=first), tmp_path / "first")
    report.write(Run(machine, ["scipy"], cases=[timed_case(msparse=1, scipy=2)]), tmp_path / "next")

    COMMANDS.run(["merge", f"{tmp_path}/first", f"{tmp_path}/next", f"--output={tmp_path}"])

    assert [case.speedup for case in Run.load(tmp_path / "results.json").cases] == [2, 3]
    assert "| mv | float32 | 2.00x | 1.5x, met |" in capsys.readouterr().out
    with pytest.raises(ValueError, match="differ in device, processor or threads"):
        merged([Run(machine, []), Run(machine | {"Threads": "1"}, [])])
    with pytest.raises(ValueError, match="differ in their peers"):
        merged([Run(machine, ["mkl"]), Run(machine, [])])


@pytest.mark.parametrize(("seconds", "verdict"), [(1, "85%, met"), (1.1, "85%, missed")])
def test_bandwidth_target_holds_for_banded_matrices(seconds, verdict):
    cases = [timed_case(name, msparse=seconds) for name in matrices.BEYOND_CACHE]
    for case in cases:
        case.mv_bytes, case.bandwidth = 90, 100
    banded, graph, _ = report.bandwidth_section(Run({}, [], cases=cases)).splitlines()[-3:]
    assert verdict in banded
    assert "85%" not in graph


def test_large_operands_are_filled_and_projected_in_parts(monkeypatch):
    shape, dtype = (5000, 3), np.dtype("float32")
    whole = matrices.dense_operand(shape, dtype)
    projection = fingerprint(whole).projection
    monkeypatch.setattr(matrices, "PART_BYTES", 20_000)
    np.testing.assert_array_equal(matrices.dense_operand(shape, dtype), whole)
    np.testing.assert_array_equal(fingerprint(whole).projection, projection)


def test_a_wrong_result_is_a_failure_and_gets_no_time():
    matrix = matrices.with_random_values(matrices.uniform(40, 1500, 0.02), "float32")
    case = Case("mv", "a", "float32")
    with Worker("scipy", threads=1) as worker, worker.awake():
        worker.ask("set_matrix", 2 * matrix)
        first_turn([case], worker, expect_dense_product(matrix, (1500,)), budget=0)
    assert case.timings == []
    assert "scipy: wrong result" in case.failures[0]


@pytest.mark.parametrize("shape", [(1500,), (1500, 16)])
def test_dense_check_accepts_only_the_product(matrix, shape):
    expected = expect_dense_product(matrix, shape)
    product = matrix.toarray() @ matrices.dense_operand(shape, matrix.dtype)
    expected.check(fingerprint(product))

    for factor in (1.01, np.nan):
        wrong = product.copy()
        wrong.flat[-1] *= factor
        with pytest.raises(WrongResultError, match="first in row 39"):
            expected.check(fingerprint(wrong))
    with pytest.raises(WrongResultError, match="shape"):
        expected.check(fingerprint(product[:-1]))
    with pytest.raises(WrongResultError, match="dtype"):
        expected.check(fingerprint(product.astype(np.float16)))


def test_sparse_check_accepts_only_the_sorted_product(matrix):
    expected = expect_sparse_product(matrix, matrix.T.tocsr())
    dense = matrix.toarray() @ matrix.toarray().T
    product = sp.csr_array(dense)
    expected.check(fingerprint(product))

    with pytest.raises(WrongResultError, match="wrong values"):
        expected.check(fingerprint(product * 1.001))
    with pytest.raises(WrongResultError, match="entries"):
        expected.check(fingerprint(sp.csr_array(np.triu(dense))))
    for array in (product.indices, product.data):
        array[[0, 1]] = array[[1, 0]]
    with pytest.raises(WrongResultError, match="is_sorted"):
        expected.check(fingerprint(product))
    expected.check(fingerprint(product), must_sort=False)


@pytest.mark.parametrize("key", [key for key in OPERATIONS if OPERATIONS[key].is_brief])
def test_each_check_rejects_another_matrixs_result(key):
    matrix = matrices.with_random_values(matrices.uniform(40, 1500, 0.002), "float32")
    operation = OPERATIONS[key]
    right, wrong = (operation.expect(m, operation.operand(m)) for m in (matrix, matrix * 1.01))
    if key == "sampled":  # which does not read the mask's values
        moved = sp.csr_array(matrix[:, ::-1]).sorted_indices()
        wrong = operation.expect(moved, operation.operand(moved))
    right.check(right.fingerprint)
    with pytest.raises(WrongResultError, match="wrong values"):
        right.check(wrong.fingerprint)


@pytest.mark.parametrize(
    ("key", "is_remembered"),
    [
        ("spgemm", False),
        ("spgemm-repeated", True),
        ("coo-to-csr", False),
        ("coo-to-csr-repeated", True),
        ("transpose", False),
        ("add", False),
    ],
)
def test_only_repeated_calls_find_their_results_pattern(key, is_remembered):
    timer, results = Timer(), []
    timer.library, timer.name = Adapter(ms.get_num_threads()), "msparse"
    timer.seconds_per_call = lambda call, calls=1: results.append(call())
    timer.set_matrix(matrices.with_random_values(matrices.uniform(40, 40, 0.1), "float32"))
    timer.set_case([key], None)
    (name,) = timer.prepare()
    for _ in range(3):
        timer.sample(name)
    assert len({id(result._pattern) for result in results}) == (1 if is_remembered else 3)


def test_speed_is_over_the_fastest_peers_median():
    case = timed_case(msparse=2, scipy=9)
    case.timings += [Timing("mkl", "handle", [1, 6, 7]), Timing("mkl", "wrapper", [8])]
    assert case.fastest_peer.call == "handle"
    assert case.speedup == 3


def test_summary_has_geometric_mean_and_worst_case():
    cases = [timed_case("a", msparse=1, scipy=8), timed_case("b", msparse=2, scipy=1, mkl=3)]
    assert summarise(cases).geometric_mean == pytest.approx(2)
    (row,) = summary_of(cases)
    assert row[:4] == ["mv", "float32", "2.00x", "1.5x, met"]
    assert row[4:] == ["0.50x (b; scipy)", "0.95x, missed", "2 of 2", "scipy 2"]


@pytest.mark.parametrize(
    ("processor", "narrow", "wide"),
    [
        ("AMD EPYC", "2.5x, missed", "2.0x, met"),
        ("Intel(R) Xeon(R)", "1.4x, met", "1.4x, met"),
        ("aarch64", "2.5x, missed", "2.0x, met"),
    ],
)
def test_targets_follow_the_processor_and_the_width(processor, narrow, wide):
    peers = {16: 1.5, 48: 2.5, 64: 100, 128: 2.1}
    cases = [
        replace(timed_case(operation="mm", msparse=1, mkl=seconds), columns=width)
        for width, seconds in peers.items()
    ]
    rows = {row[0]: (row[3], *row[5:7]) for row in summary_of(cases, processor)}
    assert rows["mm, 16 to 48 columns"] == (narrow, "1.0x, met", "2 of 2")
    assert rows["mm, 128 columns"] == (wide, "1.0x, met", "1 of 1")
    assert rows["mm, 16 to 128 columns"] == ("-", "1.0x, met", "4 of 4")


def test_optimized_mm_is_judged_against_plain_mm_where_it_should_pay():
    cases = [
        replace(timed_case(name, operation, msparse=seconds, mkl=0.1), columns=16)
        for name, optimized in [("hexahedra-20-by-3", 2), ("rmat-14", 6)]
        for operation, seconds in [("mm", 3), ("mm-optimized", optimized)]
    ]
    row = summary_of(cases)[-1]
    assert row[2:4] == ["1.50x", "1.4x, met"]
    assert row[5:] == ["1.0x, met", "1 of 1", "plain mm 1"]


def test_summary_names_the_strongest_peer_first():
    cases = [timed_case(msparse=1, mkl=2, aocl=seconds) for seconds in (3, 1, 1)]
    (row,) = summary_of(cases)
    assert row[-1] == "aocl 2, mkl 1"


def test_a_case_that_msparse_failed_misses_the_target():
    (row,) = summary_of([timed_case(msparse=1, scipy=8), timed_case("b", scipy=1)])
    assert (row[3], *row[5:7]) == ("1.5x, missed", "0.95x, missed", "1 of 2")


def test_only_peers_far_behind_stop_being_timed():
    case = timed_case(msparse=50, mkl=10, torch=19, scipy=21)
    assert [is_contender(timing, case) for timing in case.timings] == [True, True, True, False]


def test_a_short_call_always_gets_a_second_round():
    case = timed_case(mkl=1e-4, scipy=1e-3)
    assert is_contender(case.best("scipy"), case)
    case.best("scipy").rounds.append(1e-3)
    assert not is_contender(case.best("scipy"), case)


def test_a_long_call_gets_a_second_round_unless_it_is_hopeless():
    case = timed_case(mkl=0.1, torch=0.4, scipy=0.6)
    assert [is_contender(timing, case) for timing in case.timings] == [True, True, False]


def test_a_very_long_call_of_a_peer_gets_the_better_of_two_rounds():
    case = Case("mv", "a", "float32", timings=[Timing("mkl", "handle", [3, 2])])
    assert not is_contender(case.fastest_peer, case)
    assert case.fastest_peer.seconds == 2


def test_optimize_pays_once_savings_cover_its_cost():
    optimized = timed_case(operation="mv-optimized", msparse=2)
    optimized.set_up_seconds, optimized.first_calls_seconds = 20, [7, 2]
    assert products_to_pay_off(timed_case(msparse=5), optimized) == 9  # 25 at 3 a product
    assert products_to_pay_off(timed_case(msparse=2), optimized) is None


def test_suite_takes_only_a_folders_large_matrices(tmp_path):
    sp.save_npz(tmp_path / "large.npz", sp.eye_array(80_000, format="csr"))
    sp.save_npz(tmp_path / "small.npz", sp.eye_array(79_999, format="csr"))
    generated = matrices.FINITE_ELEMENTS | matrices.SHORT_ROWS | matrices.BEYOND_CACHE
    assert list(matrices.suite(tmp_path)) == ["large", *generated]


def test_hexahedra_join_each_node_to_its_neighbours_in_full_blocks():
    mesh = matrices.hexahedra(4, 3)
    assert set(np.diff(mesh.indptr)) == {3 * nodes for nodes in (8, 12, 18, 27)}
    assert mesh.tobsr((3, 3)).data.all()


def test_aocl_needs_the_path_of_a_file(tmp_path):
    with pytest.raises(SystemExit, match="needs --aocl"):
        COMMANDS.run(["products", "--peers", "aocl"])
    with pytest.raises(SystemExit, match="is not a file"):
        COMMANDS.run(["products", "--aocl", str(tmp_path)])


def test_a_call_cannot_pass_with_the_result_that_another_kept(matrix):
    timer = Timer()
    timer.library = Library(threads=1)
    out = timer.library.kept_result((40,), matrix.dtype)
    assert timer.library.kept_result((40,), matrix.dtype) is out
    assert out.ctypes.data % matrices.CACHE_LINE == 0
    out[:] = matrix @ matrices.dense_operand((1500,), matrix.dtype)
    timer.calls = {"idle": lambda: out}
    with pytest.raises(WrongResultError, match="wrong values"):
        expect_dense_product(matrix, (1500,)).check(timer.run_once("idle")[1])
