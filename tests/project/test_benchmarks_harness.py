"""The command line, the timing loop and the processes that all benchmarks share."""

import inspect
import os
from functools import partial

import pytest

from benchmarks.__main__ import COMMANDS as BENCHMARKS
from benchmarks.harness import processes, tables, timing
from benchmarks.harness.command import ROOT, select
from benchmarks.harness.processes import Measured, Process, RemoteError
from stress.__main__ import COMMANDS as STRESS

NEEDS = {
    "pyg": "torch_geometric",
    "pytorch": "torch",
    "cluster": "distributed",
    "machines": "distributed",
    "convolution": "torch",
}


@pytest.mark.parametrize("commands", [BENCHMARKS, STRESS], ids=lambda each: each.package)
def test_the_help_lists_every_command(commands, capsys):
    with pytest.raises(SystemExit):
        commands.run(["--help"])
    listed = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line}
    modules = (ROOT / commands.package).glob("*.py")
    runnable = {path.stem for path in modules if b"\ndef run(" in path.read_bytes()}
    assert runnable == set(commands.names) <= listed


@pytest.mark.parametrize("name", BENCHMARKS.names)
def test_each_benchmark_explains_its_options(name, capsys):
    pytest.importorskip(NEEDS.get(name, "numpy"))
    with pytest.raises(SystemExit):
        BENCHMARKS.run([name, "--help"])
    text = capsys.readouterr().out
    parameters = inspect.signature(pytest.importorskip(f"benchmarks.{name}").run).parameters
    assert all(parameter.replace("_", "-") in text for parameter in parameters)


def test_the_dask_benchmark_on_namespaces_is_refused_without_root(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("os.geteuid", lambda: 1000, raising=False)
    with pytest.raises(SystemExit, match="need Linux, root"):
        BENCHMARKS.run(["machines"])


def test_options_override_the_defaults_in_a_signature():
    call = BENCHMARKS.parse(["calls", "--seconds", "2", "--only", "A + B"])
    assert call.keywords == {"only": ["A + B"], "entries": 3_000_000, "seconds": 2.0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("products --matrices no-such-folder", "no-such-folder holds no .npz matrix"),
        ("products --only unknown", "nothing matches 'unknown'; there are laplacian-300x300;"),
        ("products --rounds 0", "must be at least 1"),
        ("calls --seconds nan", "must be at least 0"),
        ("calls --rounds 2", "unrecognized arguments: --rounds"),
        ("merge no-such-folder", "required: --output"),
        ("merge no-such-folder --output unused", "no-such-folder/results.json"),
        ("unknown", "invalid choice: 'unknown'"),
    ],
)
def test_bad_options_name_the_cause(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        BENCHMARKS.run(arguments.split())
    assert message in f"{stop.value} {capsys.readouterr().err}"


def test_a_text_picks_its_own_name_or_else_all_that_contain_it():
    names = ["cg", "bicgstab", "gmres"]
    assert select(names, []) == names
    assert select(names, ["cg"]) == ["cg"]
    assert select(names, ["res", "c"]) == names


def test_calls_take_turns_in_batches_until_the_time_is_spent(monkeypatch):
    made, clock = [], [0]

    def stopwatch(seconds, calls):
        made.append((seconds, calls))
        clock[0] += seconds * calls
        return seconds + 50 * (len(made) in (1, 9))  # a slow first call, and a disturbance

    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    stopwatches = [partial(stopwatch, 1), partial(stopwatch, 3)]
    assert timing.medians(stopwatches, 60, batch_seconds=10) == [1, 3]
    assert made == [(1, 1), (3, 1)] * 3 + [(1, 3), (3, 3)] * 5


def test_sides_alternate_and_get_their_median_times(monkeypatch):
    sides, times = [], iter([1, 20, 10, 9, 2, 70])

    def measure(side):
        sides.append(side)
        return {"case": Measured(next(times), answer=[5])}

    monkeypatch.setattr(processes, "run_apart", lambda name, function, side: function(side))
    assert processes.compare(measure, "ab", 3) == {"case": [Measured(2, [5]), Measured(20, [5])]}
    assert "".join(sides) == "abbaab"


@pytest.mark.parametrize("wrong", [1.01, float("nan")])
def test_an_answer_that_differs_in_any_round_is_refused(wrong, monkeypatch):
    turns = iter({"the case": Measured(1, answer)} for answer in (1, 1, wrong, 1))
    monkeypatch.setattr(processes, "run_apart", lambda *_: next(turns))
    with pytest.raises(AssertionError, match="the case"):
        processes.compare(print, "ab", 2, rtol=1e-3)


def test_a_process_returns_results_and_errors_and_its_end_is_noticed():
    with Process("peer", COLOUR="red") as process, process.awake():
        assert process.call(os.getpid) != os.getpid()
        with pytest.raises(RemoteError, match="peer: ZeroDivisionError"):
            process.call(divmod, 1, 0)
        assert process.call(os.getenv, "COLOUR") == "red"
        with pytest.raises(RuntimeError, match="peer's process ended with status 3"):
            process.call(os._exit, 3)


def test_short_rows_are_filled_up():
    assert list(tables.lines(["a", "b"], [["1"]])) == ["| a | b |", "| --- | --- |", "| 1 |  |"]
