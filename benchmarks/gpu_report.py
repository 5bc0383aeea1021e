"""Run the benchmarks, compute-sanitizer and the tests on a GPU in ten minutes, into one report."""

import getpass
import os
import platform
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from benchmarks.harness.command import ROOT
from msparse._base.devices import resolve

BUDGET = 530.0  # seconds, leaving ten for this program's own start and a minute to spare
GRACE = 8.0  # seconds in which an interrupted step can write what it has
MAX_LINES = 400
IS_WINDOWS = sys.platform == "win32"
# CuPy's pool would make one allocation of many arrays, and hide an overrun from memcheck.
UNPOOLED_PYTEST = "import cupy, pytest; cupy.cuda.set_allocator(None); exit(pytest.main())"


class Step(NamedTuple):
    title: str
    share: float  # of the budget; what a step does not use goes to the later ones
    command: list[str]
    tables: Path | None = None  # the Markdown file that the command writes


def list_steps(scratch: Path) -> list[Step]:
    """The tests come last, since they can use all the time that is left."""
    python, tests = sys.executable, ["--device=cuda", "-q", "--tb=short", "--color=no"]
    quick = ["--device=cuda", "--dtypes=float32", "--rounds=2", f"--output={scratch}"]
    sparse = [python, "-m", "benchmarks", "products", *quick, "--columns=64"]
    gemm = [python, "-m", "benchmarks", "gemm", *quick, "--transposes=NN"]
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    sanitizer = shutil.which(f"{toolkit}/bin/compute-sanitizer") or "compute-sanitizer"
    sanitize = [sanitizer, "--error-exitcode=1", "--print-limit=10", "--report-api-errors=no"]
    rows = [python, "-c", UNPOOLED_PYTEST, *tests, "tests/kernels_cuda/test_row_lengths.py"]
    return [
        Step("Driver", 3, ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv"]),
        Step("Versions", 5, [python, "-c", "import msparse as ms; ms.show_config()"]),
        Step("Host time", 3, [python, "-m", "benchmarks", "launch"]),
        Step("Benchmark", 24, sparse, scratch / "results.md"),
        Step("Grouped GEMM", 7, gemm, scratch / "gemm.md"),
        Step("memcheck", 14, [*sanitize, "--tool=memcheck", *rows]),
        Step("racecheck", 14, [*sanitize, "--tool=racecheck", *rows, "-m", "not large"]),
        Step("Tests", 30, [python, "-m", "pytest", *tests, "-n=auto", "--maxprocesses=8"]),
    ]


def run_step(command: list[str], seconds: float) -> tuple[str, str]:
    """The outcome and the output. No process that the command starts outlives it."""
    with TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env=os.environ | {"PYTHONUNBUFFERED": "1", "TQDM_DISABLE": "1"},
                start_new_session=True,
            )
        except OSError as error:
            return f"not run, {Path(command[0]).name}: {error.strerror}", ""
        try:
            status = process.wait(max(seconds - GRACE, 0))
            outcome = f"failed with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            outcome = "stopped at its time limit, so incomplete"
            if not IS_WINDOWS:  # which cannot send Ctrl-C to one step alone
                os.killpg(process.pid, signal.SIGINT)  # on which a step writes what it has
                with suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE)
        finally:
            kill_with_children(process)
        log.seek(0)
        return outcome, log.read()


def kill_with_children(process: subprocess.Popen[bytes]) -> None:
    if not IS_WINDOWS:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    elif process.poll() is None:
        command = ["taskkill", "/F", "/T", "/PID", str(process.pid)]
        subprocess.run(command, capture_output=True, check=False)
    process.wait()


def section(step: Step, outcome: str, output: str) -> str:
    parts = [f"## {step.title}", f"`{shlex.join(step.command)}`"]
    tables = step.tables.read_text("utf-8") if step.tables and step.tables.exists() else ""
    if tables:
        parts.append(re.sub("(?m)^#", "###", tables.strip()))
    if output and not (tables and outcome == "passed"):
        lines, half = output.splitlines(), MAX_LINES // 2
        if len(lines) > MAX_LINES:
            lines[half:-half] = [f"[{len(lines) - MAX_LINES} lines left out]"]
        parts.append("\n".join(["````text", *lines, "````"]))
    return "\n\n".join(parts)


def anonymous(text: str) -> str:
    host = platform.node()
    names = {host: "HOST", host.partition(".")[0]: "HOST", sys.prefix: "PREFIX", str(ROOT): "."}
    names |= dict.fromkeys([str(Path.home()), str(Path.home().resolve())], "~")
    with suppress(KeyError, OSError):  # a container's user may have no name
        names[getpass.getuser()] = "USER"
    for name in sorted(names.keys() - {"", "/"}, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text)
    return text


def write_report(steps: list[Step], path: Path, budget: float) -> None:
    deadline = time.monotonic() + budget
    summary = {step.title: "not finished" for step in steps}
    sections: list[str] = []

    def save() -> None:
        outcomes = "\n".join(f"- {title}: {outcome}" for title, outcome in summary.items())
        text = "\n\n".join(["# msparse on a GPU", outcomes, *sections])
        path.write_text(anonymous(text) + "\n", encoding="utf-8")

    save()
    for index, step in enumerate(steps):
        start = time.monotonic()
        seconds = (deadline - start) * step.share / sum(later.share for later in steps[index:])
        print(f"{step.title}, for up to {seconds:.0f} s: ", end="", flush=True)
        outcome, output = run_step(step.command, seconds)
        print(outcome)
        summary[step.title] = f"{outcome} ({time.monotonic() - start:.0f} s)"
        sections.append(section(step, outcome, output))
        save()


def run(*, output: Path = Path("gpu-report.md")) -> None:
    try:
        resolve("cuda")
    except RuntimeError as error:
        sys.exit(str(error))
    for name in ("SIGINT", "SIGHUP", "SIGBREAK"):  # leave no step running
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        write_report(list_steps(Path(scratch)), output, BUDGET)
    print(f"Wrote {output}. Please read it and send it to us.")


if __name__ == "__main__":  # the spelling that users are given
    sys.argv.insert(1, "gpu_report")
    runpy.run_module("benchmarks", run_name="__main__")
