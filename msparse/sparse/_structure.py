"""SciPy's functions on the structure of matrices, and PyG's lists of edges."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.shapes import as_shape
from msparse._core import construction
from msparse._core.backends import working_on
from msparse._core.handles import Sparse, wrap, wrap_sparse
from msparse._core.operands import as_dense, require_format
from msparse._core.patterns.pattern import COOPattern, CSRPattern
from msparse._core.patterns.validation import checked_coo
from msparse._core.scoping import scoped
from msparse._sparse import formats
from msparse._sparse.kronecker import kronecker
from msparse._sparse.stacking import as_blocks, joined
from msparse._sparse.triangles import triangle
from msparse._tensors.dense import DenseLike
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.csr import CSRTensor
from msparse.sparse._building import Format, as_format


@scoped
def tril(A: SparseTensor, k: int = 0, format: Format = None) -> Any:
    """The entries of each matrix on and below the diagonal `k` places above the main one.

    The format is by default that of `A`.
    """
    return _triangle(A, k, format, is_lower=True)


@scoped
def triu(A: SparseTensor, k: int = 0, format: Format = None) -> Any:
    """The entries of each matrix on and above the diagonal `k` places above the main one.

    The format is by default that of `A`.
    """
    return _triangle(A, k, format, is_lower=False)


def _triangle(sparse: Any, offset: Any, format: Format, is_lower: bool) -> Any:
    require_format(Sparse, A=sparse)
    kind, result = as_format(format), triangle(sparse, offset, is_lower)
    return (
        result
        if kind is None
        else (formats.as_csr if kind is CSRPattern else formats.as_coo)(result)
    )


@scoped
def kron(A: SparseTensor, B: SparseTensor, format: Format = None) -> Any:
    """The Kronecker product: a copy of `B`, times the value, for each entry of `A`.

    The format is by default CSR if `A` is, and otherwise COO.
    """
    require_format(Sparse, A=A, B=B)
    return kronecker(A, B, as_format(format))


def block_array(
    blocks: Sequence[Sequence[SparseTensor | None]],
    *,
    format: Format = None,
    dtype: DTypeLike | None = None,
) -> Any:
    """One matrix from a table of matrices, in which None stands for an empty one.

    The format is by default that of the blocks, or COO if they differ.
    """
    if not (
        isinstance(blocks, list | tuple) and all(isinstance(row, list | tuple) for row in blocks)
    ):
        raise TypeError("blocks must be a list of rows, each a list of sparse matrices and None")
    if len({len(row) for row in blocks}) > 1:
        raise ValueError(f"the rows of blocks differ in length: {[len(row) for row in blocks]}")
    given = {
        (i, j): it for i, row in enumerate(blocks) for j, it in enumerate(row) if it is not None
    }
    require_format(Sparse, **{f"blocks[{i}][{j}]": it for (i, j), it in given.items()})
    first = as_blocks(list(given.values()), "the blocks that are not None")[0]
    with working_on(first._pattern.device):
        given = {
            at: formats.one_matrix(it, "block_array").to(dtype=dtype) for at, it in given.items()
        }
        is_csr = all(isinstance(it._pattern, CSRPattern) for it in given.values())
        kind = as_format(format) or (CSRPattern if is_csr else COOPattern)
        heights, widths = _extents(given, 0, len(blocks)), _extents(given, 1, len(blocks[0]))
        model = next(iter(given.values()))
        table = [
            [
                given[i, j] if (i, j) in given else _empty(model, (height, width))
                for j, width in enumerate(widths)
            ]
            for i, height in enumerate(heights)
        ]
        return joined([joined(row, (1,), kind) for row in table], (0,), kind)


def _extents(blocks: dict[tuple[int, int], Any], axis: int, count: int) -> list[int]:
    """The size of each row or column of blocks. One that is all None has none."""
    extents: dict[int, int] = {}
    for at, block in blocks.items():
        if (known := extents.setdefault(at[axis], block.shape[axis])) != block.shape[axis]:
            raise ValueError(
                f"blocks[{at[0]}][{at[1]}] has shape {block.shape}, but its neighbours have "
                f"{known} {'columns' if axis else 'rows'}"
            )
    return [extents.get(line, 0) for line in range(count)]


def _empty(like: SparseTensor, shape: tuple[int, int]) -> SparseTensor:
    nowhere = like._pattern.kernels.zeros((0,), dtypes.int32)
    pattern = like._pattern.from_sorted([nowhere, nowhere], shape, like._pattern.index_dtype)
    return wrap_sparse(pattern, wrap(like._pattern.kernels.zeros((0,), like.dtype)))


def from_edge_index(
    edge_index: DenseLike, weights: DenseLike | None = None, shape: Sequence[int] | None = None
) -> CSRTensor:
    """The matrix `A[target, source]`, whose product with node features passes their messages.

    Args:
        edge_index: As in PyG, a row of sources above a row of targets. Repeated edges all stay.
        weights: One for each edge, or a row of them for several heads. By default, ones.
        shape: The numbers of targets and of sources. By default both are the highest node plus 1.

    Examples:
        >>> import msparse as ms
        >>> ms.sparse.from_edge_index([[1, 2], [0, 0]], [5.0, 7.0]).to_dense().tolist()
        [[0.0, 5.0, 7.0], [0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    device = construction.device_of_parts(edge_index, *([] if weights is None else [weights]))
    with working_on(device):
        edges = construction.index_array(edge_index, "edge_index", device)
        if edges.ndim != 2 or len(edges) != 2:
            raise ValueError(f"edge_index must have shape (2, edges), not {edges.shape}")
        if edges.dtype.kind not in "iu":
            raise TypeError(f"edge_index must hold integers, not {edges.dtype}")
        if weights is None:
            values = construction.filled(edges.shape[1:], 1, dtypes.default_dtype("f"), device)
        else:
            values = as_dense(weights, "weights", device)
        if values.shape[:1] != edges.shape[1:]:
            raise ValueError(f"{edges.shape[1]} edges cannot have weights of shape {values.shape}")
        nodes = max(int(edges.max()) + 1, 0) if edges.size else 0
        extents = (nodes, nodes) if shape is None else as_shape(shape)
        if len(extents) != 2:
            raise ValueError(
                f"shape must hold the numbers of targets and of sources, not {extents}"
            )
        listed = checked_coo(edges, (*extents[::-1], *values.shape[1:]), values.shape, by_axis=True)
        pattern = COOPattern(
            listed.coordinates()[::-1], (*extents, *values.shape[1:]), listed.index_dtype
        )
        given = wrap_sparse(pattern, values.reshape(values.shape))
        return formats.snapshot(formats.as_csr(given), given)
