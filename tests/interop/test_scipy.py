"""The switch itself: turning it on and off, what it leaves, and libraries that stand on SciPy."""

import functools
import pickle
import re
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import msparse as ms
from benchmarks.matrices import word_counts
from msparse.interop import scipy as bridge
from msparse.interop.scipy import _accelerate, _hooks, accelerate
from msparse.kernels_cpu.compiler import jit
from msparse.kernels_cpu.scipy_routines import compacting, dense_products, pages, sparse_product

ROOT = Path(ms.__file__).parents[1]
needs_threads = pytest.mark.skipif(ms.get_num_threads() < 2, reason="SciPy keeps mv on one thread")


@pytest.fixture(autouse=True)
def own_patches(monkeypatch):
    """So that a test may leave the switch on, or change SciPy first."""
    patches = functools.cache(_accelerate._patches.__wrapped__)
    monkeypatch.setattr(_accelerate, "_patches", patches)
    yield
    patches().count_switches(-patches().switches_on)


@pytest.fixture(scope="module")
def counts():
    return word_counts(1_200_000)


def outcomes(switch):
    rows = (re.split(" {2,}", line) for line in switch.report().splitlines()[1:])
    return {(row[0], row[3]): int(row[1]) for row in rows if len(row) == 4}


def members_of_scipy():
    modules = [module for name, module in sys.modules.items() if name.startswith("scipy.sparse")]
    classes = [it for module in modules for it in vars(module).values() if isinstance(it, type)]
    return {(it, name): id(member) for it in modules + classes for name, member in vars(it).items()}


@needs_threads
def test_blocks_nest_and_switching_off_restores_scipy(counts):
    x = np.ones(counts.shape[1])
    with accelerate():
        pass
    before = members_of_scipy()
    with accelerate() as outer:
        with pytest.raises(ZeroDivisionError), accelerate() as inner:
            counts @ x + 1 / 0
        counts @ x
        assert members_of_scipy() != before
    counts @ x
    assert members_of_scipy() == before
    assert outcomes(inner) == {("csr_matvec", "msparse"): 1}
    assert outcomes(outer) == {("csr_matvec", "msparse"): 2}


def test_a_bare_call_outlasts_later_blocks(counts):
    switch = accelerate()
    with accelerate():
        pass
    counts.tocsc()
    assert outcomes(switch) == {("csr_tocsc", "msparse"): 1}


@needs_threads
def test_the_report_says_why_calls_were_left(counts, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(sparse_product, "_count_entries", fail)
    long, blocks = counts.astype(np.longdouble), sp.kron(counts, np.ones((1, 2)), format="bsr")
    small, transposed = sp.eye_array(2, format="csr"), sp.csr_array(np.ones((3, counts.shape[0])))
    with accelerate() as switch:
        small @ np.ones(2), long @ np.ones(long.shape[1]), blocks @ np.ones(blocks.shape[1])
        gram = transposed @ counts
    assert (gram != transposed @ counts).nnz == 0
    assert outcomes(switch).keys() >= {
        ("csr_matvec", "SciPy: too little to gain"),
        ("csr_matvec", f"SciPy: dtype {long.dtype}"),
        ("bsr_matvec", "SciPy: blocks of several elements"),
        ("csr_matmat", "SciPy: no room for scratch space"),
    }


def test_a_switch_that_stays_on_is_not_kept():
    switch = weakref.ref(accelerate())
    assert switch() is None


def test_ctrl_c_leaves_a_matrix_whole(counts, monkeypatch):
    def interrupted(*arguments, kernel=compacting._drop_zeros, **options):
        kernel(*arguments, **options)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(compacting, "_drop_zeros", interrupted)
    matrix = counts.copy()
    matrix.data[::2] = 0
    expected = matrix @ (x := np.arange(matrix.shape[1]))
    with accelerate(), pytest.raises(KeyboardInterrupt):
        matrix.eliminate_zeros()
    assert_array_equal(matrix @ x, expected)


@pytest.mark.parametrize("is_spread", [False, True])
def test_only_a_result_that_will_be_written_all_over_is_given_memory(is_spread, monkeypatch):
    claimed, entries = [], np.arange(100_000)
    monkeypatch.setattr(pages, "_rewrite_words", lambda *_: claimed.append(True))
    monkeypatch.setattr(_hooks, "takes_every_call", True)
    cells = entries // (5 if is_spread else 100), entries % 100
    A, dense = sp.csr_array((entries * 1.0, cells), (20_000, 100)), np.ones((100, 64))
    with accelerate():
        A @ dense, A.tocsc() @ dense, A.toarray()
    assert len(claimed) == 3 * is_spread


def test_a_sum_that_overflows_warns_as_in_scipy(monkeypatch):
    monkeypatch.setattr(_hooks, "takes_every_call", True)
    with accelerate(), pytest.warns(RuntimeWarning, match="overflow"):
        sp.csr_array(np.full((2, 2), 3e38, np.float32)).sum(axis=1)


def test_one_row_times_a_large_matrix_is_left_to_scipy(counts):
    row = counts.T.tocsr()[[-1]]
    with accelerate() as switch:
        row @ counts
    assert {outcome for _, outcome in outcomes(switch)} == {"SciPy: too little to gain"}


@pytest.mark.parametrize(
    "changed",
    [
        lambda original, *arguments: original(*arguments[1:]),
        lambda original, rows, columns, indptr, indices, values, x, out: original(
            rows, columns, indptr, indices, values.astype("float32"), x, out
        ),
    ],
    ids=["other arguments", "other rounding"],
)
def test_a_routine_that_differs_is_left_alone(changed, counts, monkeypatch):
    changed = functools.partial(changed, sp._sparsetools.csr_matvec)
    monkeypatch.setattr(sp._sparsetools, "csr_matvec", changed)
    with accelerate() as switch:
        assert sp._compressed._sparsetools.csr_matvec is changed
        counts.tocsc()
    assert switch.report().endswith("differ from those tested: csr_matvec")
    assert outcomes(switch) == {("csr_tocsc", "msparse"): 1}


@pytest.mark.parametrize("name", ["csr_array", "csc_matrix", "coo_array", "lil_matrix"])
def test_a_matrix_comes_back_in_scipys_own_class(name, counts):
    matrix = getattr(sp, name)(counts[:9])
    found = accelerate(matrix)
    assert type(found) is getattr(sp, name if name.startswith("cs") else f"csr{name[3:]}")
    assert (found != matrix).nnz == 0
    assert b"msparse" not in pickle.dumps((found, found @ found.T, found.count_nonzero))
    assert sp._csr.csr_tocsc is not sp._sparsetools.csr_tocsc


def test_refusals_leave_the_switch_off():
    with pytest.raises(TypeError, match="not ndarray"):
        accelerate(np.eye(2))
    with pytest.raises(TypeError, match="not NoneType"):
        accelerate(None)
    with pytest.raises(TypeError, match=r"not CSRTensor: call its to_scipy\(\)"):
        accelerate(ms.sparse.eye(2))
    with pytest.raises(ValueError, match=r"indices\[0\] is 5, outside \[0, 2\)"):
        accelerate(sp.csr_array(([1.0], [5], [0, 1]), shape=(1, 2)))
    assert sp._csr.csr_tocsc is sp._sparsetools.csr_tocsc


def test_matrices_pickled_by_the_first_release_load_as_scipys():
    stored = pickle.loads((ROOT / "tests/data/accelerated.pickle").read_bytes())
    assert stored.pop("accelerate") is accelerate
    assert len(stored) == 4
    for name, matrix in stored.items():
        assert type(matrix) is getattr(sp, name) is getattr(bridge, name)
        assert (matrix @ np.eye(3)).tolist() == [[1, 0, 2], [0, 3, 0]]


def test_threads_multiply_at_once(counts, monkeypatch):
    monkeypatch.setattr(_hooks, "takes_every_call", True)
    blocks = [counts[start : start + 50 + start % 7] for start in range(0, 2000, 50)]
    expected = [block @ block.T for block in blocks]
    with accelerate(), ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda block: block @ block.T, blocks))
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours.indices, theirs.indices)
        assert_array_equal(ours.data, theirs.data)


@needs_threads
def test_the_limit_of_sklearns_threadpoolctl_holds(counts, monkeypatch):
    threadpoolctl, seen = pytest.importorskip("threadpoolctl"), []
    monkeypatch.setattr(
        dense_products, "_add_row_products", lambda *_: seen.append(jit.worker_count(1 << 30))
    )
    with threadpoolctl.threadpool_limits(1), accelerate():
        counts @ np.ones(counts.shape[1])
        with ThreadPoolExecutor(1) as other:
            other.submit(counts.dot, np.ones(counts.shape[1])).result()
    with threadpoolctl.threadpool_limits(2), accelerate():
        counts @ np.ones(counts.shape[1])
    assert seen == [2]  # on one thread, SciPy keeps the call
    assert jit.worker_count(1 << 30) == ms.get_num_threads()


SCRIPT = """
import sys
assert "scipy.sparse" not in sys.modules
import numpy as np, scipy.sparse as sp
import neighbour
print(__name__, sys.argv[1:], (sp.eye_array(10**6, format="csr") @ np.ones(10**6)).sum())
sys.exit(3)
"""


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


@needs_threads
def test_run_switches_on_for_an_unchanged_script(tmp_path):
    (tmp_path / "neighbour.py").touch()
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = run("-m", "msparse", "run", "--report", script, "--report", "-h", "--", "x")
    assert (done.returncode, done.stdout) == (
        3,
        "__main__ ['--report', '-h', '--', 'x'] 1000000.0\n",
    )
    assert re.search(r"(?m)^csr_matvec +1 +\d\.\d+  msparse$", done.stderr)


def test_run_ends_a_script_as_python_does(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import atexit, pickle\nclass Own: pass\n"
        "atexit.register(lambda: print(pickle.dumps(Own())))\n"
        "print(__file__, sorted(set(globals()) - {'__annotations__'}))\n1 / 0"
    )
    usual, ours = run(script), run("-m", "msparse", "run", script)
    assert (ours.returncode, ours.stdout, ours.stderr) == (1, usual.stdout, usual.stderr)


def test_run_names_a_missing_script():
    done = run("-m", "msparse", "run", "missing.py")
    assert done.returncode == 2
    assert "missing.py" in done.stderr
    assert "Traceback" not in done.stderr


WORKERS = """
import joblib, numpy as np
from benchmarks.matrices import word_counts
from msparse.interop.scipy import accelerate

def work(X):
    return (accelerate(X) @ X.T[:, :9]).sum(axis=1).tolist(), (X @ np.ones(X.shape[1])).tolist()

if __name__ == "__main__":
    X = word_counts(300_000)
    expected = work(X)
    for backend in "threading", "multiprocessing", "loky":
        assert joblib.Parallel(2, backend)([joblib.delayed(work)(X)] * 2) == [expected] * 2
"""


def test_sklearns_joblib_workers():
    pytest.importorskip("joblib")
    done = run("-c", WORKERS)
    assert done.returncode == 0, done.stderr


CELLS = """
import sys, anndata, scipy.sparse as sp
from benchmarks.matrices import word_counts
from msparse.interop.scipy import accelerate

counts = sp.csr_matrix(word_counts(300_000))
cells, expected = anndata.AnnData(counts), counts[:, ::2]
cells.X = accelerate(cells.X)
cells[:, ::2].copy().write_h5ad(sys.argv[1])
assert (anndata.read_h5ad(sys.argv[1]).X != expected).nnz == 0
"""


@pytest.mark.skipif(not find_spec("anndata"), reason="needs anndata")
def test_anndata_saves_and_loads(tmp_path):
    done = run("-c", CELLS, tmp_path / "cells.h5ad")
    assert done.returncode == 0, done.stderr
