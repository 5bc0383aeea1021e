"""The GPU report, with stub commands for its steps."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import gemm, gpu_report
from benchmarks.__main__ import COMMANDS
from benchmarks.gpu_report import Step

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")


def stub(title, script, share=100, tables=None):
    return Step(title, share, [sys.executable, "-c", script], tables)


@pytest.fixture
def report(tmp_path):
    def write(*steps, budget=600):
        gpu_report.write_report(list(steps), tmp_path / "report.md", budget)
        return (tmp_path / "report.md").read_text(encoding="utf-8")

    return write


def test_a_step_that_fails_or_is_missing_does_not_stop_the_others(report, tmp_path):
    missing = Step("B", 1, [str(tmp_path / "sanitizer")])
    text = report(stub("A", "1 / 0"), missing, stub("C", "print(6 * 7)"))
    assert "- A: failed with status 1" in text
    assert "ZeroDivisionError" in text
    assert "- B: not run, sanitizer: No such file" in text
    assert "- C: passed" in text
    assert "\n42\n" in text


def test_the_report_is_written_after_each_step(report, tmp_path):
    copy = f"import shutil; shutil.copy({str(tmp_path / 'report.md')!r}, {str(tmp_path / 'x')!r})"
    report(stub("A", "print(6 * 7)"), stub("B", copy))
    assert "- B: not finished" in (tmp_path / "x").read_text()
    assert "\n42\n" in (tmp_path / "x").read_text()


def test_an_overrun_is_stopped_with_its_children_and_keeps_its_output(
    report, tmp_path, monkeypatch
):
    monkeypatch.setattr(gpu_report, "GRACE", 1)
    os.mkfifo(pipe := tmp_path / "pipe")
    script = f"""
import os, signal, time
held = open({str(pipe)!r}, "w")
signal.signal(signal.SIGINT, lambda *_: print("so " + "far"))
os.fork()
time.sleep(60)
held.write("survived")
held.flush()
"""
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        text = report(stub("A", script, share=1), stub("B", ""), budget=303)
        os.set_blocking(reader.fileno(), True)
        assert reader.read() == ""  # returns once both processes are gone
    assert "- A: stopped at its time limit" in text
    assert "so far" in text
    assert "- B: passed" in text


def test_unused_time_goes_to_later_steps(report, monkeypatch):
    limits = []
    monkeypatch.setattr(gpu_report, "run_step", lambda _, limit: limits.append(limit) or ("", ""))
    monkeypatch.setattr(gpu_report.time, "monotonic", lambda: 50.0 * len(limits))
    report(stub("A", "", 1), stub("B", "", 1), stub("C", "", 4))
    assert limits == [100, 110, 500]


@pytest.mark.parametrize("status", [0, 1])
def test_tables_replace_the_output_unless_the_step_fails(status, report, tmp_path):
    (tables := tmp_path / "tables.md").write_text("# Speed\n\n| mv | 2x |\n")
    text = report(stub("A", f"print(6 * 7); exit({status})", tables=tables))
    assert "\n### Speed\n\n| mv | 2x |\n" in text
    assert ("\n42\n" in text) == bool(status)


def test_long_output_keeps_both_ends(report):
    text = report(stub("A", "print(*range(1000), sep=chr(10))"))
    assert "\n199\n[600 lines left out]\n800\n" in text


def test_the_report_names_no_home_user_or_host(report, monkeypatch):
    monkeypatch.setenv("HOME", "/people/al")
    monkeypatch.setenv("LOGNAME", "al")
    monkeypatch.setattr("platform.node", lambda: "box.lab.test")
    words = f"/people/al/x pytest-of-al al_env box.lab.test box total {gpu_report.ROOT}/y"
    text = report(stub("A", f"print({words!r})"))
    assert "\n~/x pytest-of-USER USER_env HOST HOST total ./y\n" in text
    assert "people" not in text


def test_without_a_gpu_it_stops_with_the_message_of_the_loader(tmp_path, monkeypatch):
    def fail():
        raise RuntimeError("no usable GPU")

    monkeypatch.setattr("msparse._base.cuda_loader.load", fail)
    with pytest.raises(SystemExit, match="no usable GPU"):
        COMMANDS.run(["gpu_report", f"--output={tmp_path / 'report.md'}"])
    assert not list(tmp_path.iterdir())


def test_it_needs_no_signal_that_windows_lacks(tmp_path, monkeypatch):
    (tool := tmp_path / "taskkill").write_text('#!/bin/sh\nkill -9 "$4"')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delattr(os, "killpg")
    steps = [stub("A", "import time; time.sleep(60)", share=1), stub("B", "print(6 * 7)")]
    replaced = {
        "IS_WINDOWS": True,
        "signal": SimpleNamespace(SIGINT=2, default_int_handler=None, signal=lambda *_: None),
        "resolve": str,
        "list_steps": lambda _: steps,
    }
    for name, value in replaced.items():
        monkeypatch.setattr(gpu_report, name, value)
    gpu_report.run(output=tmp_path / "report.md")
    text = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "- A: stopped at its time limit" in text
    assert "- B: passed" in text


def test_an_interrupted_gemm_step_writes_its_tables(tmp_path, monkeypatch):
    def measure(case, *_):
        if case.dtype == "float64":
            raise KeyboardInterrupt

    monkeypatch.setattr(gemm, "workers_of", lambda *_: nullcontext([]))
    monkeypatch.setattr(gemm, "measure", measure)
    with pytest.raises(KeyboardInterrupt):
        gemm.run(transposes=["NN"], output=tmp_path)
    text = (tmp_path / "gemm.md").read_text(encoding="utf-8")
    assert "KeyboardInterrupt" in text
    assert ", NN" in text


def test_the_sanitizer_is_found_in_the_toolkit(report, tmp_path, monkeypatch):
    (tool := tmp_path / "bin/compute-sanitizer").parent.mkdir()
    tool.write_text("#!/bin/sh\necho ERROR SUMMARY: 0 errors")
    tool.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    text = report(*(step for step in gpu_report.list_steps(tmp_path) if "check" in step.title))
    assert text.count("ERROR SUMMARY") == 2


def test_the_benchmarks_accept_their_options():
    commands = [step.command for step in gpu_report.list_steps(Path("scratch"))]
    calls = [COMMANDS.parse(command[3:]) for command in commands if "benchmarks" in command]
    assert [call.keywords.get("device") for call in calls] == [None, "cuda", "cuda"]


def test_it_runs_as_a_module_of_its_own():
    command = [sys.executable, "-m", "benchmarks.gpu_report", "--help"]
    assert "gpu-report.md" in subprocess.check_output(command, cwd=gpu_report.ROOT, text=True)
