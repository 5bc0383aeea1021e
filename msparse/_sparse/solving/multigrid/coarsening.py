"""From one level's matrix to the next: the prolongation `P`, and the product `P.H @ A @ P`."""

import math
from typing import NamedTuple

from msparse._base.arrays import Array, position_dtype
from msparse._base.csr_index import CSRIndex
from msparse._core.backends import kernels_of
from msparse._core.patterns.rearrange import Part, part_of, transposed_csr
from msparse._sparse.products.times_sparse import Factor
from msparse._sparse.solving.multigrid.aggregation import aggregates_of, strong_entries
from msparse._sparse.solving.multigrid.algebra import (
    reciprocals,
    scaled_matrix,
    times_matrix,
    times_vector,
)
from msparse._sparse.solving.multigrid.smoothing import Smoothable

_DAMPING = 1.55  # of the Jacobi step that smooths P, over the spectral radius
_DEPENDENT = 1e-20  # the share of its squared norm below which the rest of a vector is rounding
_MOST_AGGREGATES_MET = 12  # by the mean row of P
_MOST_GROWTH, _SAMPLED_ROWS = 1.2, 32  # of the entries, from one level to the next


class Coarsening(NamedTuple):
    prolongation: Factor
    restriction: Factor
    matrix: Factor
    near_null: Array  # a row for each unknown of `matrix`


class _Aggregates(NamedTuple):
    is_strong: Array
    strong: Part | None  # those entries, if P is smoothed with them alone
    members: CSRIndex  # the rows in each aggregate
    tentative: Part  # of the near-null vectors' elements, each in its aggregate's own column


class _Patterns(NamedTuple):
    """Those of the three products, where they are known."""

    is_smoothed: bool = True
    prolongation: CSRIndex | None = None
    image: CSRIndex | None = None  # A @ P
    coarse: CSRIndex | None = None


def coarsened(level: Smoothable, near_null: Array, block: int) -> Coarsening:
    """The next level, whose blocks have a row for each near-null vector.

    The aggregates and the patterns follow from the strong connections. While those stay the same,
    an earlier call's serve again, which changes no bit of the result.
    """
    A, kernels, vectors = level.matrix, kernels_of(near_null), near_null.shape[1]
    is_scalar, key = vectors == block == 1, (coarsened, vectors, block)
    weights = near_null[:, 0] if is_scalar else level.inverse_diagonal**0.5
    is_strong = strong_entries(A, block, weights.astype(A.values.dtype, copy=False), is_scalar)
    aggregates, known = A.csr.kept(*key) or (None, _Patterns())
    if aggregates is None or not kernels.same_bits(aggregates.is_strong, is_strong):
        aggregates, known = _aggregated(A.csr, is_strong, block, vectors), _Patterns()

    tentative, coarse_near_null = _tentative(aggregates, near_null)
    if known.is_smoothed:
        jacobi = _jacobi_step(level, aggregates.strong, near_null[:, 0])
        P = times_matrix(jacobi, tentative, known.prolongation)
        if not known.coarse and _would_fill(A, P, vectors, block):
            known = _Patterns(is_smoothed=False)
    if not known.is_smoothed:
        P = tentative
    R, image = P.transposed(), times_matrix(A, P, known.image)
    R = Factor(R.csr, R.values.conj())
    coarse = times_matrix(R, image, known.coarse)
    A.csr.replace((aggregates, _Patterns(known.is_smoothed, P.csr, image.csr, coarse.csr)), *key)
    return Coarsening(P, R, coarse, coarse_near_null)


def _aggregated(csr: CSRIndex, is_strong: Array, block: int, vectors: int) -> _Aggregates:
    kernels, xp = kernels_of(is_strong), kernels_of(is_strong).xp
    strong = None if is_strong.all() else part_of(csr, is_strong)
    graph = strong.csr if strong else csr
    if block > 1:
        starts = kernels.contiguous(graph.indptr[::block])
        graph = CSRIndex(starts, graph.indices // block, csr.rows // block)
    of_nodes, count = aggregates_of(graph)
    of_rows = of_nodes.repeat(block) if block > 1 else of_nodes
    starts, rows = kernels.sort_by_key(of_rows, count + 1)
    members = CSRIndex(starts[:-1], rows[: int(starts[-2])], csr.rows)

    dtype = position_dtype((csr.rows + 1) * vectors)
    columns = of_rows.astype(dtype)[:, None] * vectors + xp.arange(vectors, dtype=dtype)
    indptr = xp.arange(csr.rows + 1, dtype=dtype) * vectors
    every = CSRIndex(indptr, columns.ravel(), (count + 1) * vectors)
    used, entries = part_of(every, every.indices < count * vectors)
    tentative = Part(CSRIndex(used.indptr, used.indices, count * vectors), entries)
    return _Aggregates(is_strong, strong if vectors == block == 1 else None, members, tentative)


def _tentative(aggregates: _Aggregates, near_null: Array) -> tuple[Factor, Array]:
    """`T` and `coarse`, where `T` has orthonormal columns and `T @ coarse` is `near_null`."""
    members, kernels, vectors = aggregates.members, kernels_of(near_null), near_null.shape[1]
    basis = near_null.flatten()
    coarse = kernels.zeros((members.rows * vectors * vectors,), basis.dtype)
    launch = members.rows, members.indptr, 4 * basis.size * vectors
    operands = members.indptr, members.indices, vectors, basis, coarse
    kernels.for_each(_orthonormalize, *launch, *operands)
    csr, entries = aggregates.tentative
    return Factor(csr, kernels.gather(basis, entries)), coarse.reshape(-1, vectors)


def _orthonormalize(
    aggregate: int, starts: Array, rows: Array, vectors: int, basis: Array, factors: Array
) -> None:
    """Modified Gram-Schmidt in one aggregate. A vector that depends on earlier ones becomes 0."""
    first, last = starts[aggregate], starts[aggregate + 1]
    for vector in range(vectors):
        removed = 0.0
        for other in range(vector + 1):
            slot = (aggregate * vectors + other) * vectors + vector
            product = factors[slot]
            for member in range(first, last):
                at = rows[member] * vectors
                product += basis[at + other].conjugate() * basis[at + vector]
            if other < vector:
                factors[slot], removed = product, removed + abs(product) ** 2
                share = product
            elif product.real > _DEPENDENT * removed:
                factors[slot] = math.sqrt(product.real)
                share = 1 / math.sqrt(product.real)
            else:
                share = 0
            for member in range(first, last):
                at = rows[member] * vectors
                part = share * basis[at + other]
                basis[at + vector] = basis[at + vector] - part if other < vector else part


def _jacobi_step(level: Smoothable, strong: Part | None, near_null: Array) -> Factor:
    """`I - step * A`. Weak entries move to the diagonal, with the same effect on `near_null`."""
    A, kernels = level.matrix, kernels_of(near_null)
    step = _DAMPING / level.radius * level.inverse_diagonal
    ones = kernels.xp.ones_like(step)
    diagonal = ones.astype(near_null.dtype, copy=False)
    if strong:
        whole = times_vector(A, near_null)
        A = Factor(strong.csr, kernels.gather(A.values, strong.entries))
        weak = times_vector(A, near_null, whole, alpha=-1)
        diagonal = 1 - step * weak * reciprocals(near_null, near_null != 0)
    return scaled_matrix(-step, A, ones, diagonal, A.values.dtype)


def _would_fill(A: Factor, P: Factor, vectors: int, block: int) -> bool:
    """Whether smoothing costs too much, as it does on graphs that are not meshes."""
    kernels, rows = kernels_of(A.values), P.csr.columns
    lengths = [kernels.xp.diff(it.csr.indptr).astype(float) for it in (A, P)]
    if (lengths[0] * lengths[1]).sum() > _MOST_AGGREGATES_MET * vectors * A.csr.nnz:
        return True
    most_entries = _MOST_GROWTH * (vectors / block) ** 2 * A.csr.nnz
    if rows**2 <= most_entries:
        return False
    R, _ = P.csr.plan(transposed_csr)
    chosen = kernels.xp.arange(_SAMPLED_ROWS) * rows // _SAMPLED_ROWS
    csr, _ = kernels.take_rows(R, R.indices[:, None], chosen)
    sample = Factor(csr, kernels.zeros((csr.nnz,), A.values.dtype))
    sample = times_matrix(times_matrix(sample, A, None), P, None)
    return sample.csr.nnz * rows / _SAMPLED_ROWS > most_entries
