"""Compare time and peak memory at the benchmark's sizes with those at ten times the size.

Each operation has a fresh process, and each run a fresh tensor, so planning counts. Memory includes
the operands, but not the interpreter. It needs Linux and about 8 GB of free memory.
"""

import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba.core import event

import msparse as ms
from benchmarks.harness.command import select
from benchmarks.harness.processes import run_apart
from benchmarks.harness.tables import Row, duration, print_table
from benchmarks.harness.timing import seconds_per_call
from msparse.sparse.nn import functional
from stress import footprint
from stress.scipy_calls import switched

# Proportional growth gives 10, and quadratic 100. Time also pays for leaving the caches.
MOST_TIME_RATIO, MOST_MEMORY_RATIO = 50, 15
WARM_UP_ENTRIES = 200_000
SECONDS_WORTH_REPEATING = 0.5
FILES = ("indptr.npy", "indices.npy")
WIDTH = 16
DEGREE = 4

Parts = tuple[np.ndarray, np.ndarray]  # row pointers and columns of a square matrix


def random_graph(entries: int) -> Parts:
    """Each row has one random column in each of `DEGREE` equal stretches."""
    stretch = entries // DEGREE**2
    columns = np.random.default_rng(0).integers(stretch, size=(stretch * DEGREE, DEGREE), dtype="i")
    columns += stretch * np.arange(DEGREE, dtype="i")
    return DEGREE * np.arange(len(columns) + 1, dtype="i"), columns.ravel()


def laplacian(entries: int) -> Parts:
    """The pattern of the benchmarks' cubic Laplacian, made in a fraction of the memory."""
    side = round((entries / 7) ** (1 / 3))
    is_stored = np.ones((side, side, side, 7), bool)
    for axis in range(3):
        along = np.moveaxis(is_stored, axis, 0)
        along[0, ..., axis] = along[-1, ..., 6 - axis] = False
    is_stored = is_stored.reshape(-1, 7)
    offsets = np.array([-(side**2), -side, -1, 0, 1, side, side**2], "i")
    columns = np.add.outer(np.arange(side**3, dtype="i"), offsets)[is_stored]
    return np.append(0, is_stored.sum(1).cumsum()).astype("i"), columns


def ones(*shape: int) -> np.ndarray:
    return np.ones(shape, np.float32)


def four_products(matrix: ms.CSRTensor) -> None:
    x = ones(matrix.shape[1])
    for _ in range(4):
        matrix.mv(x)


def coalesce(matrix: ms.CSRTensor) -> None:
    swapped = matrix.to_coo().indices.asnumpy()[:, ::-1]
    ms.COOTensor(swapped, matrix.values, matrix.shape).coalesce().to_csr()


def backward(matrix: ms.CSRTensor) -> None:
    dense = ms.ones(matrix.shape[1], WIDTH).requires_grad_()
    matrix.requires_grad_().mm(dense).sum().backward()


def solve(matrix: ms.CSRTensor) -> None:
    system = (matrix + matrix.T).with_diagonal(100.0)
    ms.linalg.solve(system, ones(matrix.shape[0], 2))


def multigrid(matrix: ms.CSRTensor) -> None:
    links = matrix + matrix.T
    ms.linalg.amg((-links).with_diagonal(links.sum(1, keepdims=False) + 1))


def factorization(matrix: ms.CSRTensor) -> None:
    """Of a band with as many rows, since the factors of a random graph fill up."""
    band = ms.sparse.diags([-1.0, 4.0, -1.0], [-1, 0, 1], matrix.shape)
    ms.linalg.lu(band)(ones(matrix.shape[0], 2))


def optimizer_state(matrix: ms.CSRTensor) -> None:
    optimizer = ms.optim.Adam([table := matrix.values.clone().requires_grad_()])
    table.sum().backward()
    optimizer.step()
    optimizer.load_state_dict(pickle.loads(pickle.dumps(optimizer.state_dict())))


def convolution(matrix: ms.CSRTensor) -> None:
    """The entries are the points of a flat cloud."""
    places = np.pad(matrix.to_coo().indices.asnumpy(), [(0, 0), (2, 0)])
    cloud = ms.COOTensor(places, matrix.values[:, None], (1, 1, *matrix.shape, 1))
    functional.max_pool3d(functional.subm_conv3d(cloud, ones(1, 3, 3, 1, 4)), (1, 2, 2))


def attention(matrix: ms.CSRTensor) -> None:
    tokens = ms.ones(1, 2, matrix.shape[0], WIDTH // 2).requires_grad_()
    functional.attention(tokens, tokens, tokens, matrix).sum().backward()


def scipy_switch(matrix: ms.CSRTensor) -> None:
    with switched():
        square = matrix.to_scipy()
        (square @ square + square.T).sort_indices()


OPERATIONS: dict[str, Callable[[ms.CSRTensor], object]] = {
    "construction": lambda matrix: ms.CSRTensor(*matrix.to_tuple()),
    "mv": four_products,
    "optimize": lambda matrix: four_products(matrix.optimize()),
    "mm": lambda matrix: matrix.mm(ones(matrix.shape[1], WIDTH)),
    "transpose": lambda matrix: matrix.T,
    "sum": lambda matrix: (matrix.sum(0), matrix.sum(1)),
    "coalesce": coalesce,
    "add": lambda matrix: matrix + matrix.T,
    "square": lambda matrix: matrix @ matrix,
    "backward": backward,
    "solve": solve,
    "multigrid": multigrid,
    "lu": factorization,
    "optimizer state": optimizer_state,
    "convolution": convolution,
    "attention": attention,
    "SciPy switch": scipy_switch,
    "dense work": lambda matrix: ms.softmax(ms.sigmoid(matrix.values * 2), 0).var(),
}
MATRICES = [  # the entries at the benchmark's size, and the operations that fit at ten times that
    (random_graph, 1_500_000, list(OPERATIONS)),
    (laplacian, 7 * 128**3, list(OPERATIONS)[:6]),
]


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def tensor_of(indptr: np.ndarray, indices: np.ndarray) -> ms.CSRTensor:
    return ms.CSRTensor(indptr, indices, ms.ones(len(indices)), (len(indptr) - 1,) * 2)


def run_once(name: str, folder: Path, interpreter_bytes: int) -> Cost:
    matrix = tensor_of(*(np.load(folder / file, mmap_mode="r") for file in FILES))
    footprint.reset_peak()
    seconds = seconds_per_call(lambda: OPERATIONS[name](matrix))
    return Cost(seconds, footprint.peak_bytes() - interpreter_bytes)


def measure(name: str, folders: list[Path]) -> tuple[list[Cost], bool]:
    """The cost on each matrix after the first, which warms up, and whether any kernel compiled."""
    run_once(name, folders[0], 0)
    footprint.release_free_pages()
    interpreter_bytes, costs = footprint.resident_bytes(), []
    with event.install_recorder("numba:compile") as compilations:
        for folder in folders[1:]:
            footprint.release_free_pages()
            # A virtual machine can take many times longer over pages that it touches first.
            runs = [run_once(name, folder, interpreter_bytes) for _ in range(2)]
            if runs[-1].seconds < SECONDS_WORTH_REPEATING:
                runs.append(run_once(name, folder, interpreter_bytes))
            costs.append(runs[0]._replace(seconds=min(run.seconds for run in runs)))
    return costs, bool(compilations.buffer)


def measure_afresh(name: str, folders: list[Path]) -> list[Cost]:
    """Compiling takes time and memory, so a process that had to is followed by another."""
    for _ in range(2):
        costs, has_compiled = run_apart(name, measure, name, folders)
        if not has_compiled:
            break
    return costs


def saved(parts: Parts, folder: Path) -> Path:
    folder.mkdir()
    for file, array in zip(FILES, parts, strict=True):
        np.save(folder / file, array)
    return folder


def rows(names: list[str], folders: list[Path], excessive: list[str]) -> Iterator[Row]:
    """Operations that grow too fast are added to `excessive`."""
    for name in names:
        small, large = measure_afresh(name, folders)
        slower, larger = large.seconds / small.seconds, large.peak_bytes / max(small.peak_bytes, 1)
        if slower > MOST_TIME_RATIO or larger > MOST_MEMORY_RATIO:
            excessive.append(name)
        times = duration(small.seconds), duration(large.seconds), f"{slower:.1f}"
        peaks = f"{small.peak_bytes / 1e6:,.0f}", f"{large.peak_bytes / 1e6:,.0f}", f"{larger:.1f}"
        yield name, *times, *peaks


def run(*, only: Sequence[str] = (), scale: float = 1.0) -> None:
    chosen, excessive = select(OPERATIONS, only), []
    for generate, entries, fitting in MATRICES:
        if not (names := [name for name in fitting if name in chosen]):
            continue
        size = round(scale * entries)
        print(f"\n{generate.__name__}, about {size:,} entries")
        with tempfile.TemporaryDirectory() as scratch:
            sizes = {"warm-up": WARM_UP_ENTRIES, "small": size, "large": 10 * size}
            folders = [saved(generate(count), Path(scratch, key)) for key, count in sizes.items()]
            header = ["Operation", "Time", "At 10x", "Ratio", "MB", "At 10x", "Ratio"]
            print_table(header, rows(names, folders, excessive))
    if excessive:
        sys.exit(f"These grow faster than their work: {', '.join(excessive)}")
