"""Start-up: `python -m msparse warmup`, the import, and the benchmark of the first product."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import startup
from msparse.__main__ import _main
from msparse._tools import warmup
from msparse.kernels_cpu.compiler import disk_cache


@pytest.fixture
def one_step(monkeypatch):
    """Replaces the work by one given step, and the cache by the given folders."""

    def replace(step, *folders):
        monkeypatch.setattr(warmup, "steps", lambda dtypes, widths: [("step", step)])
        monkeypatch.setattr(disk_cache.store, "folders", folders)

    return replace


def test_it_reports_each_step_and_the_folder(monkeypatch, capsys):
    kinds = list(warmup._kinds("float32"))
    assert all(matrix.is_coalesced() and matrix.dtype == "float32" for matrix in kinds)
    monkeypatch.setattr(warmup, "_kinds", lambda dtype: kinds[:1])  # the rest compile for long
    _main(["warmup", "--dtypes", "float32", "--widths", "16"])
    *progress, last = capsys.readouterr().out.splitlines()
    assert len(progress) == 5
    for number, line in enumerate(progress, 1):
        assert re.fullmatch(rf"\[ {number}/5\] float32 [ -~]+ \d+\.\d s", line)
    assert any(last.endswith(f" {folder}") for folder in disk_cache.store.folders)


def test_an_unwritable_cache_fails_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    finished = subprocess.run(
        [sys.executable, "-m", "msparse", "warmup"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file")},
        capture_output=True,
        text=True,
    )
    assert (finished.returncode, finished.stdout) == (1, "")
    assert f"cannot write to {tmp_path / 'file' / 'msparse'}" in finished.stderr
    assert "Set NUMBA_CACHE_DIR" in finished.stderr


def test_it_names_the_folder_that_took_the_kernels(one_step, tmp_path, capsys):
    (tmp_path / "file").touch()
    one_step((tmp_path / "second" / "kernel.nbc").touch, tmp_path / "file", tmp_path / "second")
    _main(["warmup"])
    assert capsys.readouterr().out.endswith(f"cached in {tmp_path / 'second'}\n")


def test_a_cache_that_stays_empty_is_a_failure(one_step, tmp_path):
    one_step(lambda: None, tmp_path)
    with pytest.raises(SystemExit, match="No kernel was cached in"):
        _main(["warmup"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("warmup --help", 0, "NUMBA_CACHE_DIR"),
        ("", 2, "{warmup}"),
        ("warmup --widths 1", 2, "from 2 to 1024 columns, not 1"),
        ("warmup --widths wide", 2, "from 2 to 1024 columns, not wide"),
        ("warmup --dtypes int8", 2, "invalid choice"),
    ],
)
def test_help_and_bad_options(arguments, status, message, capsys):
    with pytest.raises(SystemExit) as stopped:
        _main(arguments.split())
    assert stopped.value.code == status
    assert message in "".join(capsys.readouterr())


def test_start_up_is_timed_in_a_new_process_and_judged_by_its_median():
    import_seconds, product_seconds = startup.run_program((), bytecode="", kernels="")
    assert min(import_seconds, product_seconds) > 0
    assert startup.row("a", [1, 2, 9], 3) == ["a", "2 s", "1 s to 9 s", "3 s, met"]
    assert startup.row("a", [1, 4, 9], 3)[-1] == "3 s, missed"
