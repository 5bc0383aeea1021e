"""Algebraic multigrid."""

from __future__ import annotations

from msparse._base.arrays import Array
from msparse._base.shapes import as_integer
from msparse._core.handles import DenseLike
from msparse._core.scoping import scoped
from msparse._sparse.solving import systems
from msparse._sparse.solving.multigrid import Hierarchy
from msparse.linalg._operands import SparseMatrix, square_matrix
from msparse.linalg._preconditioners import Preconditioner, preconditioner_of

__all__ = ["amg"]


@scoped
def amg(
    A: SparseMatrix, near_null_space: DenseLike | None = None, block_size: int = 1
) -> Preconditioner:
    """The preconditioner that makes one V-cycle of algebraic multigrid, by smoothed aggregation.

    It suits diffusion and elasticity, where it keeps the iterations few however fine the mesh.
    Its `repr` shows the unknowns on each level, and the entries of all levels over those of `A`.

    Args:
        A: A Hermitian matrix that is definite or semidefinite, of either sign. For `gmres` and
            `bicgstab` it may be mildly nonsymmetric.
        near_null_space: A vector, or one in each column, that `A` nearly maps to zero if its
            boundary is free: in elasticity, the rigid motions. By default, a constant for each of a
            node's unknowns.
        block_size: The unknowns at each node, which are neighbouring rows.

    Raises:
        ValueError: A row has entries but 0 on the diagonal, or an entry is not finite.

    Examples:
        >>> import msparse as ms
        >>> A = ms.sparse.diags([-1.0, 2, -1], [-1, 0, 1], shape=(999, 999), dtype=ms.float64)
        >>> ms.linalg.cg(A, [1] * 999, M=ms.linalg.amg(A)).iterations < 15
        True
    """
    matrix = square_matrix(A, "A")
    space, block = systems.space_of(matrix), as_integer(block_size, "block_size")
    if block < 1 or space.size % block:
        raise ValueError(f"block_size must be a divisor of A's {space.size} rows, not {block}")
    vectors = None if near_null_space is None else _checked_vectors(near_null_space, space)
    return preconditioner_of(Hierarchy(matrix, vectors, block))


def _checked_vectors(given: DenseLike, space: systems.Space) -> Array:
    vectors = systems.right_hand_side(given, "near_null_space", space, may_be_matrix=True)._array
    if vectors.dtype.kind == "c" and space.dtype.kind != "c":
        raise TypeError("near_null_space is complex, but A is real")
    systems.require_finite(vectors, "near_null_space")
    if space.size and not vectors.any():
        raise ValueError("near_null_space must have a vector that is not zero")
    return vectors if vectors.ndim == 2 else vectors[:, None]
