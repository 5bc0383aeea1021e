"""Make large calls on 1, 3 and 64 threads, and compare their bits and their peaks of memory.

The threads are real on any machine: OpenMP's in one process, and msparse's volunteers in another.
Memory counts as it is allocated, since on few cores most threads never touch their scratch space.
"""

import hashlib
import re
import sys
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.sparse as sp

import msparse as ms
from benchmarks import cores, matrices
from benchmarks.harness.command import select
from benchmarks.harness.processes import Process
from benchmarks.harness.tables import Row, print_table
from msparse.kernels_cpu.compiler import layer
from msparse.kernels_cpu.compiler.threads import pool
from msparse.sparse.nn import functional
from stress.scipy_calls import SCIPY_CALLS, arrays_of, switched
from stress.vector_calls import REPEATS, with_row_lengths

THREADS = 1, 3, 64
MOST_MEMORY_RATIO = 12  # of a call's peak to its operands and result
_WITHOUT_RESULTS = "dense training step", "multigrid set-up", "SciPy switch", "convolution plan"

# `R` has long rows and about one entry in each column. `L` picks a few of those rows for each of
# its own, and `H` many. `O` is as wide as `R`, but all its rows have the same columns. `E` has half
# of its entries in one row, and `V` is a cloud of voxels.
CALLS = {name: code for name, code in cores.CALLS.items() if name not in _WITHOUT_RESULTS} | {
    "cg": "ms.linalg.cg(K, b, maxiter=30).x",
    "cg with ic0": "ms.linalg.cg(K, b, M=factor, maxiter=10).x",
    "optimize()": "K.optimize() @ b, A.optimize() @ x",
    "planned mv": "repeated(lambda: (A @ x, K @ b, x @ A))",
    "planned mm": "repeated(lambda: W @ X[: W.shape[1]])",
    "gradients of mm": "with_gradients(lambda a, x: a @ x, A, X)",
    "max mm": "with_gradients(lambda a, x: a.mm(x, reduce='max'), A, X)",
    "wide sparse @ sparse": "repeated(lambda: L @ R)",
    "overlapping sparse @ sparse": "repeated(lambda: H @ O)",
    "overlapping product in SciPy": "with_switch(lambda: H.to_scipy() @ O.to_scipy())",
    "masked product": "ms.sparse.masked_matmul(R, R.T, M)",
    "top-k product": "ms.sparse.topk_matmul(H, R, 10)",
    "topk": "E.topk(E.shape[1] // 4)",
    "sparse softmax": "with_gradients(lambda a: functional.softmax(a).values, A)",
    "attention": "with_gradients(lambda q: functional.attention(q, q, q, A), X[None, None])",
    "convolution": "with_gradients(lambda v, w: functional.conv3d(v, w, stride=2).values, V, w)",
    "submanifold": "with_gradients(lambda v, w: functional.subm_conv3d(v, w).values, V, w)",
    "pooling": "with_gradients(lambda v: functional.max_pool3d(v, 2).values, V)",
    "segment_mm": "with_gradients(lambda x, w: ms.segment_mm(x, offsets, w), scores, experts)",
    "grouped_mm": "ms.grouped_mm([scores.T, scores], [keep, experts[0]])",
    "pointwise": "with_gradients(lambda s, k: ms.sigmoid(s * k) + ms.exp(s[0]), scores, keep)",
    "reductions": "with_gradients(lambda s: s.sum(0) * s.var() + ms.logsumexp(s, 0), scores)",
    "dense softmax": "with_gradients(lambda s: ms.softmax(s, 1) + ms.log_softmax(s, 0), scores)",
    "cross_entropy": "with_gradients(lambda s: ms.cross_entropy(s, labels), scores)",
    "Adam": "adam_step(X, rows)",
    "multigrid": "ms.linalg.amg(K)(b)",
    "solve": "ms.linalg.solve(K, b, rtol=1e-2)",
}
for name in SCIPY_CALLS:
    CALLS[f"SciPy's {name}"] = f"with_switch(SCIPY_CALLS[{name!r}], lopsided)"


def repeated(call: Callable[[], object]) -> list[object]:
    return [call() for _ in range(REPEATS)]


def with_gradients(function: Callable[..., ms.Tensor], *operands: ms.Tensor) -> list[object]:
    leaves = [operand.detach().requires_grad_() for operand in operands]
    result = function(*leaves)
    result.backward(result.detach())
    return [result, *(leaf.grad for leaf in leaves)]


def adam_step(start: ms.Tensor, rows: np.ndarray) -> ms.Tensor:
    table = start.clone().requires_grad_()
    ms.index_select(table, 0, rows, sparse_grad=True).square().sum().backward()
    ms.optim.Adam([table]).step()
    return table


def with_switch(call: Callable[..., object], *arguments: sp.csr_array) -> object:
    with switched():
        return call(*arguments)


def operands(entries: int) -> dict[str, object]:
    """Values are fractions, so that another order of summation would change their bits."""
    ms.manual_seed(0)
    known, half = cores.operands(entries), entries // 2
    patterns = {
        "R": with_row_lengths([half // 1024] * 1024, half + 1, "d", gap=1021),
        "O": with_row_lengths([half // 1024], half + 1, "d", gap=1021)[[0] * 1024],
        "L": with_row_lengths([4] * 128, 1024, "d"),
        "H": with_row_lengths([256] * 256, 1024, "d", gap=3),
        "M": with_row_lengths([200] * 1024, 1024, "d"),
        "E": with_row_lengths([half, *[8] * (half // 8)], half + 1, "d", gap=1),
    }
    sources = {name: matrices.with_random_values(it, "d") for name, it in patterns.items()}
    voxels, height = known["voxels"].T, len(known["scores"])
    cloud_shape = 1, *[int(voxels.max()) + 1] * 3, 16
    others = {
        "lopsided": sources["E"],
        "V": ms.COOTensor(voxels, ms.randn(len(voxels), 16), cloud_shape),
        "w": ms.randn(3, 3, 3, 16, 16),
        "offsets": np.array([0, 3, 3, height // 5, height]),
        "experts": ms.randn(4, 64, 64),
        "functional": functional,
    }
    return globals() | known | others | {name: ms.from_scipy(it) for name, it in sources.items()}


class Outcome(NamedTuple):
    digest: bytes
    data_bytes: int  # of the operands and the result
    peak_bytes: int  # of all that the call allocates


def _outcome(code: str, known: dict[str, object]) -> Outcome:
    ms.empty_cache()  # so that each count of threads makes its own plans
    tracemalloc.start()
    result = eval(code, known)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    digest = hashlib.sha256()
    for array in arrays_of(result):
        digest.update(np.ascontiguousarray(array))
    named = [known.get(word) for word in set(re.findall(r"\w+", code))]
    data = arrays_of([result, [it for it in named if hasattr(it, "dtype")]])
    return Outcome(digest.digest(), sum(array.nbytes for array in data), peak)


def measure(names: list[str], entries: int) -> tuple[str, dict[str, list[Outcome]]]:
    """In a process with 64 threads: which kind they are, and each call's outcome for each count."""
    warnings.simplefilter("ignore", ms.linalg.ConvergenceWarning)
    known, outcomes = operands(entries), {name: [] for name in names}
    # On few cores OpenMP's threads come late, and msparse would turn to its volunteers.
    with mock.patch.multiple(pool, expect_crowding=lambda: None, crowded_until=0.0):
        for name in names:
            ms.set_num_threads(THREADS[1])
            eval(CALLS[name], known)  # compiling takes memory too
            for count in THREADS:
                ms.set_num_threads(count)
                outcomes[name].append(_outcome(CALLS[name], known))
    assert len([*Path("/proc/self/task").iterdir()]) >= THREADS[-1], "the threads have not started"
    return "OpenMP" if layer.is_usable() else "volunteers", outcomes


def rows(outcomes: dict[str, list[Outcome]], faults: list[str]) -> Iterator[Row]:
    """Calls that differ or take too much memory are added to `faults`."""
    for name, found in outcomes.items():
        is_same, size = len({it.digest for it in found}) == 1, found[0].data_bytes
        ratios = [found[at].peak_bytes / size for at in (0, -1)]
        if not is_same or ratios[-1] > MOST_MEMORY_RATIO:
            faults.append(name)
        yield (
            name,
            "same" if is_same else "DIFFERENT",
            f"{size / 1e6:,.0f}",
            *map("{:.1f}".format, ratios),
        )


def run(*, only: Sequence[str] = (), entries: int = 3_000_000) -> None:
    names, faults = select(CALLS, only), []
    # tracemalloc would miss recycled results, which are mapped.
    variables = {
        "NUMBA_NUM_THREADS": str(THREADS[-1]),
        "MSPARSE_RECYCLE": "0",
        "MSPARSE_DEFER": "0",
    }
    for chosen in "default", "workqueue":
        with Process(chosen, NUMBA_THREADING_LAYER=chosen, **variables) as process:
            kind, outcomes = process.call(measure, names, entries)
        header = [f"On {kind}", "Bits", "Operands and result, MB", "Peak over that", "On 64"]
        print_table(header, rows(outcomes, faults))
    if faults:
        sys.exit(f"These depend on the threads: {', '.join(dict.fromkeys(faults))}")
