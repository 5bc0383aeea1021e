"""The matrices of the benchmarks and of some tests, their random values and their operands."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from benchmarks.harness.command import UsageError

MIN_ENTRIES = 80_000
CACHE_LINE = 64
DENSE_PERIOD = 1021  # prime, so that an index wrong by a power of two reads other values
PART_BYTES = 1 << 25

Suite = dict[str, Callable[[], sp.csr_array]]
TOPICS = 20  # of `word_counts`, whose documents take them in turn


def laplacian(side: int, dimensions: int, drift: float = 0.0) -> sp.csr_array:
    """The finite-difference Laplacian on a cubic grid. A drift makes it unsymmetric."""
    bands = [-1 - drift, 2.0, -1 + drift]
    line = sp.diags_array(bands, offsets=[-1, 0, 1], shape=(side, side), format="csr")
    grid = line
    for _ in range(dimensions - 1):
        grid = sp.kronsum(grid, line, format="csr")
    return grid


def rmat(scale: int, edge_factor: int) -> sp.csr_array:
    """A power-law graph with Graph500's quadrant odds (0.57, 0.19, 0.19, 0.05)."""
    rng = np.random.default_rng(0)
    vertices, edges = 1 << scale, edge_factor << scale
    rows, columns = np.zeros((2, edges), np.int32)
    for _ in range(scale):
        draw = rng.integers(100, size=edges, dtype=np.uint8)
        rows = 2 * rows + (draw >= 76)
        columns = 2 * columns + (((draw >= 57) & (draw < 76)) | (draw >= 95))
    return sp.csr_array((np.ones(edges, bool), (rows, columns)), shape=(vertices, vertices))


def uniform(rows: int, columns: int, density: float) -> sp.csr_array:
    return sp.random_array((rows, columns), density=density, format="csr", rng=0)


def uniform_rows(size: int, length: int) -> sp.csr_array:
    """Random columns, as many in each row but for repeats. Far quicker to draw than `uniform`."""
    columns = np.random.default_rng(0).integers(size, size=size * length, dtype=np.int32)
    columns.reshape(size, length).sort()
    indptr = np.arange(size + 1, dtype=np.int32) * length
    return sp.csr_array((np.ones(columns.size, bool), columns, indptr), shape=(size, size))


def nearest_neighbours(points: int, count: int) -> sp.csr_array:
    """Points in eight dimensions, in no order, so that each row's columns are scattered."""
    places = np.random.default_rng(0).normal(size=(points, 8))
    columns = KDTree(places).query(places, count + 1, workers=-1)[1][:, 1:].ravel()
    return sp.csr_array((np.ones(columns.size, bool), columns, np.arange(points + 1) * count))


def circuit(nodes: int) -> sp.csr_array:
    """Most wires are short, a few go anywhere, and a few lead to the supply's eight nodes."""
    rng, wires = np.random.default_rng(0), 2 * nodes
    starts, kinds = rng.integers(nodes, size=wires), rng.random(wires)
    nearby = (starts + rng.geometric(0.05, wires)) % nodes
    distant = np.where(kinds < 0.95, rng.integers(nodes, size=wires), starts % 8 * (nodes // 8))
    ends = np.where(kinds < 0.85, nearby, distant)
    links = sp.coo_array((np.ones(wires, bool), (starts, ends)), shape=(nodes, nodes))
    return (links + links.T + sp.eye_array(nodes, dtype=bool)).tocsr()


def word_counts(entries: int, seed: int = 0) -> sp.csr_array:
    """Documents of about 60 distinct words, drawn by Zipf's law from their topic's vocabulary."""
    rng = np.random.default_rng(seed)
    documents, words = 2 * (entries // 120), entries // 150 + 10
    rows = np.arange(documents, dtype=np.int32).repeat(rng.poisson(68, documents))
    ranks = np.exp(rng.random(len(rows)) * np.log(words)).astype(np.int32)
    vocabularies = rng.permuted(np.tile(np.arange(words, dtype=np.int32), (TOPICS, 1)), axis=1)
    columns = vocabularies[np.where(rng.random(len(rows)) < 0.5, rows % TOPICS, 0), ranks]
    return sp.csr_array((np.ones(len(rows)), (rows, columns)), shape=(documents, words))


def blocked_mesh(side: int, block: int) -> sp.csr_array:
    """A 3-D grid with several unknowns on each node, as in finite elements."""
    return sp.kron(laplacian(side, 3), np.ones((block, block)), format="csr")


def hexahedra(side: int, block: int) -> sp.csr_array:
    """Trilinear finite elements on a cube, where each node's unknowns meet those of 27 nodes."""
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side), format="csr")
    nodes = sp.kron(sp.kron(line, line, format="csr"), line, format="csr")
    return sp.kron(nodes, np.ones((block, block)), format="csr")


TINY: Suite = {"uniform-30x30": partial(uniform, 30, 30, 0.2)}
MID_SIZE: Suite = {
    "laplacian-300x300": partial(laplacian, 300, 2),
    "blocked-mesh-20": partial(blocked_mesh, 20, 3),
    "rmat-14": partial(rmat, 14, 8),
    "uniform-1024x4096": partial(uniform, 1024, 4096, 0.05),
}
FINITE_ELEMENTS: Suite = {"hexahedra-20-by-3": partial(hexahedra, 20, 3)}
BEYOND_CACHE: Suite = {
    "laplacian-128x128x128": partial(laplacian, 128, 3),
    "rmat-19": partial(rmat, 19, 16),
    "uniform-600000-by-12": partial(uniform_rows, 600_000, 12),
}
SHORT_ROWS: Suite = {
    "neighbours-50000-by-9": partial(nearest_neighbours, 50_000, 9),
    "circuit-100000": partial(circuit, 100_000),
    "uniform-500000-by-3": partial(uniform_rows, 500_000, 3),
}
GPU_MID_SIZE: Suite = {  # sparse @ sparse gives 10 to 30 million entries
    "laplacian-100x100x100": partial(laplacian, 100, 3),
    "blocked-mesh-24-by-6": partial(blocked_mesh, 24, 6),
    "rmat-15": partial(rmat, 15, 8),
    "uniform-400000-by-8": partial(uniform_rows, 400_000, 8),
}
BEYOND_GPU_CACHE: Suite = {  # some 32 million entries, or 250 MB in float32
    "laplacian-168x168x168": partial(laplacian, 168, 3),
    "blocked-mesh-32-by-12": partial(blocked_mesh, 32, 12),
    "rmat-21": partial(rmat, 21, 16),
    "uniform-2000000-by-16": partial(uniform_rows, 2_000_000, 16),
}
GENERATED_FOR = {
    "cpu": (MID_SIZE, FINITE_ELEMENTS | SHORT_ROWS | BEYOND_CACHE),
    "cuda": (GPU_MID_SIZE, BEYOND_GPU_CACHE),
}
BANDED = ("laplacian-128x128x128",)
# The names of pruned layers and of blocked finite elements start with these.
PRUNED_OR_BLOCKED = ("dlmc_", "uniform-1024x4096", "bcsstk", "blocked-mesh", "hexahedra")


def suite(folder: Path | None, device: str = "cpu") -> Suite:
    """The mid-size matrices, then generated ones of kinds that a folder is likely to lack."""
    return mid_size(folder, device) | GENERATED_FOR[device][1]


def mid_size(folder: Path | None, device: str = "cpu") -> Suite:
    """The folder's matrices, or generated ones without a folder."""
    if folder is None:
        return GENERATED_FOR[device][0]
    files = [path for path in sorted(folder.glob("*.npz")) if sp.load_npz(path).nnz >= MIN_ENTRIES]
    if not files:
        raise UsageError(f"{folder} holds no .npz matrix with {MIN_ENTRIES:,} entries or more")
    return {path.stem: partial(sp.load_npz, path) for path in files}


def random_values(shape: int | tuple[int, ...], seed: int) -> np.ndarray:
    """Positive values: nothing cancels, so results can be held to a tight relative error."""
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


def with_random_values(pattern: sp.sparray, dtype: str) -> sp.csr_array:
    """The pattern with sorted, unique int32 indices and random values."""
    pattern = sp.csr_array(pattern)
    pattern.sum_duplicates()
    values = random_values(pattern.nnz, seed=1).astype(dtype)
    indices, indptr = pattern.indices.astype(np.int32), pattern.indptr.astype(np.int32)
    return sp.csr_array((values, indices, indptr), shape=pattern.shape)


def shifted(matrix: sp.csr_array) -> sp.csr_array:
    """Every entry moved one column along, so that the two patterns overlap in part."""
    moved = (matrix.indices + 1) % matrix.shape[1]
    partner = sp.csr_array((matrix.data.copy(), moved, matrix.indptr), shape=matrix.shape)
    partner.sort_indices()
    return partner


def shuffled(matrix: sp.csr_array) -> sp.coo_array:
    listed, order = matrix.tocoo(), np.random.default_rng(4).permutation(matrix.nnz)
    return sp.coo_array((listed.data[order], (listed.row[order], listed.col[order])), matrix.shape)


def random_rows(matrix: sp.csr_array) -> np.ndarray:
    """Half as many as there are, in any order and with repeats."""
    return np.random.default_rng(5).integers(matrix.shape[0], size=matrix.shape[0] // 2)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line, as MKL and PyTorch prefer."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, offset=-buffer.ctypes.data % CACHE_LINE)


def in_parallel(work: Callable[[slice], None], array: np.ndarray) -> None:
    """Shares the rows of a large array among threads, in whole periods of `dense_operand`."""
    if array.nbytes <= PART_BYTES:
        work(slice(None))
        return
    step = DENSE_PERIOD * math.ceil(PART_BYTES / array[:DENSE_PERIOD].nbytes)
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, (slice(start, start + step) for start in range(0, len(array), step))))


def dense_period(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The rows that `dense_operand` repeats."""
    return random_values((DENSE_PERIOD, *shape[1:]), seed=2).astype(dtype)


def dense_operand(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Random rows, repeated so that gigabytes fill at the speed of a copy."""
    period = dense_period(shape, dtype)
    operand = aligned_empty(shape, dtype)

    def fill(rows: slice) -> None:
        part = operand[rows]
        for start in range(0, len(part), DENSE_PERIOD):
            part[start : start + DENSE_PERIOD] = period[: len(part) - start]

    in_parallel(fill, operand)
    return operand
