"""Libraries that stand on SciPy, with and without `msparse.interop.scipy.accelerate()`."""

import statistics
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from time import perf_counter

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.sparse.linalg import cg, lsqr, svds

from benchmarks import matrices
from benchmarks.harness import timing
from benchmarks.harness.command import ROOT, select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.processes import Measured, compare
from benchmarks.harness.tables import Row, comparison, print_table, ratio, verdict
from msparse.interop.scipy import accelerate

MEAN_TARGET, WORST_TARGET = 1.7, 0.95
PROGRAM = ROOT / "examples" / "text_topics.py"

# Each job makes its input and returns the call to time, whose result the switch must not change.
Call = Callable[[], ArrayLike]


def topics(counts: sp.csr_array) -> np.ndarray:
    return np.arange(counts.shape[0]) % matrices.TOPICS


def weighted_ridge(entries: int) -> Call:
    from sklearn.linear_model import Ridge

    counts = matrices.word_counts(entries)
    weights = matrices.random_values(counts.shape[0], seed=0)
    return lambda: Ridge(10).fit(counts, topics(counts), weights).coef_[:10]


def truncated_svd(entries: int) -> Call:
    from sklearn.decomposition import TruncatedSVD

    counts = matrices.word_counts(entries)
    return lambda: TruncatedSVD(20, random_state=0).fit(counts).singular_values_


def spectral_embedding(entries: int) -> Call:
    """By LOBPCG, since the default factorises the Laplacian and makes no product."""
    from sklearn.manifold import spectral_embedding

    graph = matrices.with_random_values(matrices.nearest_neighbours(entries // 100, 15), "float64")
    graph = graph + graph.T
    options = {"n_components": 8, "eigen_solver": "lobpcg", "random_state": 0}
    return lambda: np.linalg.norm(spectral_embedding(graph, **options))


def page_rank(entries: int) -> Call:
    from sknetwork.ranking import PageRank

    graph = sp.csr_matrix(matrices.rmat((entries // 16).bit_length(), 16))
    return lambda: PageRank().fit_predict(graph)[:10]


def multigrid_set_up(entries: int) -> Call:
    import pyamg

    matrix = pyamg.gallery.poisson((round((entries / 7) ** (1 / 3)),) * 3, format="csr")

    def set_up() -> float:
        np.random.seed(0)  # noqa: NPY002, which pyamg draws from
        return pyamg.smoothed_aggregation_solver(matrix).operator_complexity()

    return set_up


def assembly_and_cg(entries: int) -> Call:
    """Trilinear elements on a cube: 64 triplets for each."""
    side = round((entries / 27) ** (1 / 3))
    nodes = np.arange(side**3, dtype=np.int32).reshape(side, side, side)
    corners = nodes[:-1, :-1, :-1].reshape(-1, 1) + nodes[:2, :2, :2].ravel()
    positions = corners.repeat(8, axis=1).ravel(), np.tile(corners, 8).ravel()
    stiffness = matrices.random_values((len(corners), 1), seed=0)
    terms = (stiffness * (8.01 * np.eye(8) - 1).ravel()).ravel()
    load = matrices.random_values(nodes.size, seed=1)
    return lambda: cg(sp.coo_array((terms, positions)).tocsr(), load, rtol=1e-6)[0][:10]


def filtering_counts(entries: int) -> Call:
    """As in single-cell work: drop poor rows and rare columns, scale the rows, take logarithms."""
    counts = sp.csr_matrix(matrices.word_counts(entries), dtype=np.float32)

    def normalise() -> np.ndarray:
        kept = counts[counts.getnnz(axis=1) >= 50]
        kept = kept[:, kept.getnnz(axis=0) >= 30]
        scaled = sp.diags(np.float32(1e4) / np.ravel(kept.sum(axis=1))) @ kept
        logarithms = scaled.log1p()
        means = np.ravel(logarithms.mean(axis=0))
        variances = np.ravel(logarithms.multiply(logarithms).mean(axis=0)) - means**2
        return logarithms[:, np.argsort(-variances)[:500]].toarray()[0]

    return normalise


def gram(entries: int) -> Call:
    counts = matrices.word_counts(entries)[: entries // 1000]
    return lambda: (counts @ counts.T).nnz


def one_row(entries: int) -> Call:
    """Serving recommendations: each of 1,000 users' 30 items, times their neighbours."""
    similar = matrices.with_random_values(matrices.uniform_rows(entries // 30, 30), "float64")
    users = [similar[[user]] for user in range(min(1000, similar.shape[0]))]
    return lambda: sum((user @ similar).nnz for user in users)


def nmf(entries: int) -> Call:
    from sklearn.decomposition import NMF

    counts = matrices.word_counts(entries)
    return lambda: NMF(10, max_iter=30, tol=0, random_state=0).fit(counts).reconstruction_err_


def logistic_regression(entries: int) -> Call:
    from sklearn.linear_model import LogisticRegression

    counts = matrices.word_counts(entries)
    return lambda: LogisticRegression(max_iter=30).fit(counts, topics(counts)).intercept_


def singular_values(entries: int) -> Call:
    counts = matrices.word_counts(entries)
    return lambda: svds(counts, k=10, rng=0)[1]


def least_squares(entries: int) -> Call:
    counts = matrices.word_counts(entries)
    return lambda: lsqr(counts, topics(counts).astype(float), damp=10)[4]


TARGETED = {
    "weighted Ridge": weighted_ridge,
    "TruncatedSVD": truncated_svd,
    "spectral_embedding": spectral_embedding,
    "PageRank": page_rank,
    "pyamg set-up": multigrid_set_up,
    "assembly and cg": assembly_and_cg,
    "filtering counts": filtering_counts,
    "X @ X.T": gram,
    "one row": one_row,
}
JOBS = TARGETED | {
    "NMF": nmf,
    "LogisticRegression": logistic_regression,
    "svds": singular_values,
    "lsqr": least_squares,
}


def measure_job(name: str, entries: int, seconds: float, side: str) -> dict[str, Measured]:
    """Calls are timed from the second, since the first imports libraries and loads kernels."""
    call = JOBS[name](entries)
    with warnings.catch_warnings(action="ignore"), accelerate() if side == "on" else nullcontext():
        answer = np.ravel(call())
        median = timing.median(timing.of_call(call), seconds, warm_up_calls=0, fewest_samples=1)
    return {name: Measured(median, answer)}


def measure_program(entries: int, side: str) -> dict[str, Measured]:
    """The time includes the program's start, and its answer is the bytes that it prints."""
    launcher = ["-m", "msparse", "run"] if side == "on" else []
    command = [sys.executable, *launcher, PROGRAM, f"--texts={entries // 100}"]
    started = perf_counter()
    printed = subprocess.check_output(command, cwd=ROOT)
    return {PROGRAM.name: Measured(perf_counter() - started, list(printed))}


def rows(names: list[str], entries: int, rounds: int, seconds: float) -> Iterator[Row]:
    speedups = {}
    for name in names:
        if name in JOBS:
            measure = partial(measure_job, name, entries, seconds)
        else:
            measure = partial(measure_program, entries)
        on, off = compare(measure, ["on", "off"], rounds)[name]
        speedups[name] = off.seconds / on.seconds
        yield name, *comparison(on.seconds, off.seconds, WORST_TARGET)
    if speedups.keys() >= TARGETED.keys():
        mean = statistics.geometric_mean(speedups[name] for name in TARGETED)
        title = f"Geometric mean of the first {len(TARGETED)}"
        yield title, "", "", ratio(mean), verdict(MEAN_TARGET, mean)


def run(
    *, only: Sequence[str] = (), entries: int = 3_000_000, rounds: int = 3, seconds: float = 1.0
) -> None:
    names = select([*JOBS, PROGRAM.name], only)
    print_machine("scipy", "scikit-learn")
    header = ["Job", "With the switch", "Usual", "Speed-up", "Target"]
    print_table(header, rows(names, entries, rounds, seconds))
