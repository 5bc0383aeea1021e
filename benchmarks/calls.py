"""Each everyday call on a sparse tensor, beside the SciPy call that does the same job."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import scipy.io
import scipy.sparse as sp

import msparse as ms
from benchmarks import matrices
from benchmarks.harness import timing
from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.tables import Row, comparison, print_table


class Call(NamedTuple):
    msparse: str
    scipy: str = ""  # if it is spelled differently
    target: float = 1.0


CALLS = [
    Call("A @ x"),
    Call("A @ X"),
    Call("A.rmatvec(u)", "A.T @ u", 1.5),
    Call("u @ A", target=1.5),
    Call("v @ K", target=1.5),
    Call("A.T @ u", target=0.9),
    Call("A.rmatmat(U)", "A.T @ U"),
    Call("Z @ z", target=2.5),
    Call("Z @ W", target=2.5),
    Call("K @ K"),
    Call("C @ x"),
    Call("A[:, mask]", target=1.5),
    Call("K[free][:, free]", target=1.5),
    Call("A[:, 1000:3000]", target=1.5),
    Call("A[:, shuffled]"),
    Call("A[:, shuffled].coalesce()", "(S := A[:, shuffled]).sort_indices() or S"),
    Call("A[rows]"),
    Call("A[1000:30000]"),
    Call("A[7:8]"),
    Call("A[7]"),
    Call("A[:, 7]"),
    Call("A[7, 3]", target=0.7),
    Call("A[rows, columns]"),
    Call("K.diagonal()", target=1.5),
    Call("A.diagonal()", target=1.5),
    Call("sparse.hstack([A, B])", target=1.5),
    Call("sparse.vstack([A, B])"),
    Call("sparse.block_diag([A, B], format='csr')"),
    Call("A * u[:, None]", target=1.5),
    Call("A * x", target=1.5),
    Call("D @ A"),
    Call("A * 2"),
    Call("A / 2"),
    Call("-A"),
    Call("abs(A)"),
    Call("sparse.sqrt(A)", "A.sqrt()"),
    Call("sparse.log1p(A)", "A.log1p()"),
    Call("sparse.pow(A, 2)", "A.power(2)"),
    Call("A + B"),
    Call("A - B"),
    Call("A * B"),
    Call("A.sum()"),
    Call("A.sum(0)"),
    Call("A.sum(1)"),
    Call("A.mean(0)"),
    Call("A.mean(1)"),
    Call("A.max()"),
    Call("A.max(0)"),
    Call("A.max(1)"),
    Call("A.min(1)"),
    Call("A.astype('float32')"),
    Call("A.T", "A.T.tocsr()"),
    Call("A.to_coo()", "A.tocoo()"),
    Call("C.to_sparse_csr()", "C.tocsr()"),
    Call("A[:300].to_dense()", "A[:300].toarray()"),
    Call("ms.from_numpy(full).to_csr()", "sparse.csr_array(full)"),
    Call("A.eliminate_zeros()", "(S := A.copy()).eliminate_zeros() or S"),
    Call("N.eliminate_zeros()", "(S := N.copy()).eliminate_zeros() or S"),
    Call("sparse.reshape(A, folded)", "A.reshape(folded).tocsr()"),
    Call("sparse.diags(v)", "sparse.diags_array(v).tocsr()"),
    Call("sparse.eye(len(v), dtype=float)", "sparse.eye_array(len(v), format='csr')"),
    Call(
        "sparse.diags([v, v[1:]], [0, 1])", "sparse.diags_array([v, v[1:]], offsets=[0, 1]).tocsr()"
    ),
    Call(
        "sparse.random(*A.shape, 1e-3).nnz()",
        "sparse.random_array(A.shape, density=1e-3, rng=0).tocsr().nnz",
    ),
    Call("ms.load(mtx)", "io.mmread(mtx, spmatrix=False).tocsr()", 0.7),
    Call("ms.load(npz)", "sparse.load_npz(npz)"),
]


def operands(entries: int, folder: Path) -> tuple[dict[str, object], dict[str, object]]:
    """The names for msparse and for SciPy: word counts, and a Laplacian `K`, all in float64."""
    random = np.random.default_rng(0)
    counts, other = (matrices.word_counts(entries, seed) for seed in (0, 1))
    grid = matrices.laplacian(round((entries / 5) ** 0.5), 2)
    height, width = counts.shape
    sources = {"A": counts, "B": other, "K": grid, "Z": counts * (1 + 2j), "C": counts.tocoo()}
    sources["N"] = sp.csr_array((counts.data - 1, counts.indices, counts.indptr), counts.shape)
    sources["D"] = sp.diags_array(random.random(height), format="csr")
    shared = {"ms": ms, "io": scipy.io, "mtx": folder / "A.mtx", "npz": folder / "A.npz"}
    shared |= {
        "x": random.random(width),
        "u": random.random(height),
        "v": random.random(grid.shape[0]),
    }
    shared |= {"X": random.random((width, 16)), "U": random.random((height, 16))}
    shared |= {"z": shared["x"] * (2 - 1j), "W": shared["X"] * (2 - 1j)}
    shared |= {"mask": shared["x"] < 0.5, "free": np.flatnonzero(shared["v"] < 0.9)}
    shared |= {
        "rows": random.integers(height, size=height // 2),
        "shuffled": random.permutation(width),
    }
    shared |= {"columns": random.integers(width, size=height // 2), "full": counts[:300].toarray()}
    shared["folded"] = height // 2, 2 * width
    scipy.io.mmwrite(shared["mtx"], sources["D"] @ counts)
    sp.save_npz(shared["npz"], counts, compressed=False)
    tensors = {name: ms.from_scipy(source, copy=True) for name, source in sources.items()}
    return shared | tensors | {"sparse": ms.sparse}, shared | sources | {"sparse": sp}


def numbers(result: object) -> np.ndarray:
    """A dense result's elements, or a sparse one's product with a fixed vector."""
    result = result.to_scipy() if isinstance(result, ms.SparseTensor) else result
    if sp.issparse(result):
        is_line = result.ndim == 1 or 1 in result.shape
        result = result.toarray() if is_line else result @ np.linspace(1, 2, result.shape[1])
    return np.ravel(result)


def row(call: Call, names: Sequence[dict[str, object]], seconds: float) -> Row:
    sides = list(zip((call.msparse, call.scipy or call.msparse), names, strict=True))
    found, expected = (numbers(eval(*side)) for side in sides)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9, err_msg=call.msparse)
    times = timing.medians([timing.of_code(*side) for side in sides], seconds, batch_seconds=1e-2)
    return f"`{call.msparse}`", *comparison(*times, call.target)


def run(*, only: Sequence[str] = (), entries: int = 3_000_000, seconds: float = 0.5) -> None:
    chosen = select([call.msparse for call in CALLS], only)
    print_machine("scipy")
    with TemporaryDirectory() as folder:
        names = operands(entries, Path(folder))
        rows = (row(call, names, seconds) for call in CALLS if call.msparse in chosen)
        print_table(["Call", "msparse", "SciPy", "Speed over SciPy", "Target"], rows)
