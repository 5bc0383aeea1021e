"""Start-up: `python -m msparse warmup`, the import, and the benchmark of the first product."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks import startup
from msparse.__main__ import _main
from msparse._tools import warmup
from msparse.kernels_cpu.compiler import disk_cache
from msparse.kernels_cpu.compiler.threads import pool


@pytest.fixture
def one_step(monkeypatch):
    """Replaces the work by one given step, and the cache by the given folders."""

    def replace(step, *folders):
        monkeypatch.setattr(warmup, "steps", lambda dtypes, widths: [("step", step)])
        monkeypatch.setattr(pool, "count", 1)  # so that it stays in this process
        monkeypatch.setattr(disk_cache.store, "folders", folders)

    return replace


OTHER_WORK = """
import numpy as np, scipy.sparse as sp, msparse as ms
from msparse import sparse
from msparse.interop.scipy import accelerate

random = np.random.default_rng(1)
for size, density in (7, 0.5), (3000, 0.01), (70_000, 0.00005):
    source = sp.random_array((size, size), density=density, dtype=np.float32, rng=random)
    for A in ms.from_scipy(source), ms.from_scipy(source.tocsr()):
        x, rows = ms.ones(size), random.integers(size, size=9)
        for _ in range(4):
            A @ x, x @ A, A.T @ x, A.mv(x, out=ms.ones(size), beta=2), A @ A.T
        A + A.T, A - A, A * A, A * x, A[rows], A[:, rows], A[2:5], A.diagonal(), A.abs()
        A.sum(), A.mean(0), A.var(1), A.min(0), A.max(), A.eliminate_zeros(), A.to_scipy()
        sparse.hstack([A, A]), sparse.block_diag([A, A]), sparse.reshape(A[:6], (3, -1))
        A.to_csr().optimize() @ x, A.rmatvec(x), A[:, 1:5], A[:, x > 0], A[rows, rows], A.min(1)
        A * x[:, None], (A * (ms.arange(size) > 2)).eliminate_zeros(), A * A.T
        A.topk(2), A > 0.5, A > A.T, A.multiply(A.T), A.argmax(0), A.norm(), A.count_nonzero(1)
        sparse.tril(A), sparse.topk_matmul(A, A, 3), sparse.masked_matmul(A, A, A), A.trace()
        A.mv(x, reduce="min", combine="add", empty=9), sparse.kron(A, sparse.eye(2))
        S = A + A.T + 99 * sparse.eye(size)
        for build in ms.linalg.jacobi, ms.linalg.ic0, ms.linalg.ilu0:
            ms.linalg.cg(S, x, M=build(S)), ms.linalg.bicgstab(S, x), ms.linalg.gmres(S, x)
        ms.linalg.solve_triangular(S, ms.ones(size, 2).requires_grad_()).sum().backward()
        X = accelerate(A.to_scipy())
        X @ x.asnumpy(), X.T @ x.asnumpy(), X @ X.T
        [(X.T @ np.ones((size, n), "f"), X @ np.ones((size, n), "f")) for n in (3, 20)]
        X + X.T, X.multiply(X @ X), X[:, ::2].sum(axis=1), X.tocoo().tocsc(), X[1:, 1:][rows // 2]
        B = A.detach().requires_grad_()
        for _ in range(4):
            (B @ ms.ones(size).requires_grad_()).sum().backward()
        sparse.nn.functional.softmax(B @ B).values.sum().backward()
        for width in WIDTHS if size < 10 else [it for it in WIDTHS if it < 20]:
            X = ms.ones(size, width).requires_grad_()
            for reduce in "sum", "mean", "min":
                B.mm(X, reduce=reduce).sum().backward()
            sparse.masked_matmul(X, X.T, A).values.sum().backward()
ms.segment_mm(ms.ones(9, 4).requires_grad_(), [0, 2, 9], ms.ones(2, 4, 3)).sum().backward()
ms.segment_mm(ms.ones(2, 200).requires_grad_(), [0, 2], ms.ones(1, 200, 300)).sum().backward()
for shape in (5,), (5, 3), (5, 64):
    table, optim = ms.ones(shape).requires_grad_(), ms.optim
    for sparse_grad in True, False:
        ms.index_select(table, 0, [1, 1], sparse_grad=sparse_grad).sum().backward()
        optim.SGD([table]).step(), optim.SGD([table], momentum=0.9).step()
        optim.Adagrad([table]).step(), optim.Adam([table]).step()
        optim.Adam([table], amsgrad=True).step()
"""


@pytest.mark.parametrize("widths", [["2", "3", "20", "64"], []], ids=["some_widths", "every_width"])
def test_after_a_whole_warmup_nothing_is_compiled(widths, tmp_path):
    def python(*arguments):
        output = startup.python(list(arguments), "", str(tmp_path), defers=False).decode()
        return output, {path.name for path in tmp_path.rglob("*.nbc")}

    chosen = ["--widths", *widths] if widths else []
    output, warmed = python("-m", "msparse", "warmup", "--dtypes", "float32", *chosen)
    *progress, last = output.splitlines()
    for number, line in enumerate(progress, 1):
        assert re.fullmatch(rf"\[ ?{number}/{len(progress)}\] [ -~]+ \d+\.\d s", line)
    assert f" cached in {tmp_path}" in last
    work = f"WIDTHS = {list(map(int, widths)) if widths else range(1, 300, 3)}{OTHER_WORK}"
    paths = [path for path in startup.PROGRAMS if not (widths and "widths" in path)]
    for program in [["-c", work], *([path] for path in paths)]:
        assert python(*program)[1] - warmed == set()


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_it_stops_its_workers(stop, tmp_path):
    command = [sys.executable, "-m", "msparse", "warmup"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    process = subprocess.Popen(command, cwd=startup.ROOT, env=environment, stdout=subprocess.PIPE)
    while process.poll() is None and not any(tmp_path.rglob("*.nbc")):
        time.sleep(0.1)
    process.send_signal(stop)
    process.communicate(timeout=60)  # the pipe stays open as long as any worker lives
    assert process.returncode != 0
    assert not any(tmp_path.rglob("gemm*"))


def test_widths_can_be_chosen():
    titles = [title for title, _ in warmup.steps(["float64"], [41]) if "columns" in title]
    assert titles == ["float64 mm and backward, 41 columns"]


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
        ("", 2, "{run,warmup}"),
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
