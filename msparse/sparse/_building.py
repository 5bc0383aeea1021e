"""SciPy's ways to build a sparse matrix, and PyG's lists of edges."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import Device, DeviceLike, resolve
from msparse._base.shapes import as_integer, as_shape
from msparse._core import construction
from msparse._core.backends import kernels_for, require_device, working_on
from msparse._core.handles import Dense, DenseLike, Sparse, Tensor, wrap, wrap_sparse
from msparse._core.operands import as_dense, is_python_data, require_format
from msparse._core.patterns.coordinates import Coordinates, group, take, unravel
from msparse._core.patterns.pattern import COOPattern, CSRPattern, Pattern
from msparse._core.patterns.validation import checked_edges
from msparse._core.scoping import scoped
from msparse._dense.creation import draws
from msparse._dense.creation.draws import Generator
from msparse._dense.creation.options import exact_integers
from msparse._sparse import formats
from msparse._sparse.diagonals import banded, triangle
from msparse._sparse.kronecker import kronecker
from msparse._sparse.reshaping import assembled, reshaped
from msparse._sparse.stacking import as_blocks, joined
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.classes import CSRTensor

__all__ = [
    "block_array", "block_diag", "diags", "eye", "from_edge_index", "hstack", "kron", "random",
    "tril", "triu", "vstack",
]  # fmt: skip


Format = Literal["csr", "coo"] | None


def eye(
    m: int,
    n: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    format: Format = "csr",
    *,
    device: DeviceLike | None = None,
) -> SparseTensor:
    """An `m` by `n` matrix with ones on the diagonal `k` places above the main one.

    Args:
        m: The number of rows.
        n: The number of columns, by default `m`.
        k: The diagonal. A negative one lies below the main one.
        dtype: By default, `get_default_dtype()`.
        format: "csr" for a CSRTensor, or "coo" for a COOTensor.
        device: Such as "cpu" or "cuda:1".

    Examples:
        >>> import msparse as ms
        >>> ms.sparse.eye(2, 3, k=1).to_dense().tolist()
        [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    shape = (m, m if n is None else n)
    return diags([1], [k], shape, format, _dtype_or_default(dtype), device=device)


@scoped
def diags(
    diagonals: Any,
    offsets: int | Sequence[int] = 0,
    shape: Sequence[int] | None = None,
    format: Format = "csr",
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> SparseTensor:
    """A matrix with `diagonals[i]` on the diagonal `offsets[i]`, or one diagonal at one offset.

    Args:
        diagonals: The numbers of each diagonal. A single number fills its diagonal.
        offsets: How far each lies above the main diagonal. A negative one lies below.
        shape: By default, the first diagonal sets a square one.
        format: "csr" for a CSRTensor, or "coo" for a COOTensor.
        dtype: By default, that of the diagonals together.
        device: By default, where the tensors among the diagonals are.

    Examples:
        >>> import msparse as ms
        >>> ms.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (3, 3)).to_dense().tolist()
        [[2.0, -1.0, 0.0], [-1.0, 2.0, -1.0], [0.0, -1.0, 2.0]]
    """
    kind = _as_format(format) or CSRPattern
    given: Any = offsets
    if not isinstance(given, list | tuple | range) and not getattr(given, "shape", ()):
        diagonals, given = [diagonals], [given]
    shifts = [as_integer(offset, "each offset") for offset in given]
    if not hasattr(diagonals, "__len__") or getattr(diagonals, "shape", None) == ():
        raise TypeError(f"diagonals must hold one item for each offset, not be {diagonals!r}")
    if len(diagonals) != len(shifts) or not shifts:
        raise ValueError(f"{len(diagonals)} diagonals cannot lie at the offsets {shifts}")
    if len(set(shifts)) < len(shifts):
        raise ValueError(f"the offsets {shifts} name one diagonal twice")
    if device is None:
        device = construction.device_of_parts(*filter(construction.has_device, diagonals))
        bands = _as_bands(diagonals, dtype, device, may_move=False)
    else:
        bands = _as_bands(diagonals, dtype, resolve(device), may_move=True)
    extents = as_shape([bands[0].size + abs(shifts[0])] * 2 if shape is None else shape)
    if len(extents) != 2:
        raise ValueError(f"shape must have two axes, not {extents}")
    with working_on(bands[0].device):
        return banded(kind, dict(zip(shifts, bands, strict=True)), extents)


def _as_bands(
    diagonals: Any, dtype: DTypeLike | None, device: Device, may_move: bool
) -> list[Tensor]:
    """Tensors on `device`. Lists go straight to the dtype that the diagonals have together."""
    parts = list(diagonals)
    for part in parts:
        if isinstance(part, Dense) and not may_move:
            require_device(part._array, device, "a diagonal")
    tensors = [construction.dense_from(part, dtype, device, copy=False) for part in parts]
    common = functools.reduce(dtypes.promote, (tensor.dtype for tensor in tensors))
    sources = (p if is_python_data(p) else t for p, t in zip(parts, tensors, strict=True))
    return [construction.dense_from(source, common, device, copy=False) for source in sources]


def random(
    m: int,
    n: int,
    density: float = 0.01,
    format: Format = "csr",
    dtype: DTypeLike | None = None,
    *,
    generator: Generator | None = None,
    device: DeviceLike | None = None,
) -> SparseTensor:
    """An `m` by `n` matrix with `round(density * m * n)` entries at distinct, random positions.

    Floats are uniform from 0 up to 1, integers from 1 to their largest value, and bools True.

    Args:
        m, n: The numbers of rows and of columns.
        density: The share of cells that are stored, from 0 to 1.
        format, dtype, device: As in `eye`.
        generator: The source of random numbers. By default, the one that `manual_seed` seeds.

    Examples:
        >>> import msparse as ms
        >>> A = ms.sparse.random(10, 20, density=0.1, generator=ms.Generator().manual_seed(0))
        >>> A.shape, A.nnz()
        ((10, 20), 20)
    """
    kind, shape, dtype = _as_format(format), as_shape((m, n)), _dtype_or_default(dtype)
    if not isinstance(density, numbers.Real):
        raise TypeError(f"density must be a real number, not {density!r}")
    if not 0 <= float(density) <= 1:
        raise ValueError(f"density must be from 0 to 1, not {density}")
    count, target = round(float(density) * (shape[0] * shape[1])), resolve(device)
    with working_on(target):
        kernels_for(target).require_room((8, count), dtypes.int64)
        coordinates = _random_cells(shape, count, target, generator)
        if dtype.kind in "fc":
            values = draws.uniform((count,), dtype, target, generator)
        else:
            _, largest = exact_integers(dtype)
            values = draws.integers((count,), dtype, target, generator, 1, largest + 1)
        return assembled(kind or CSRPattern, coordinates, wrap(values), shape)


def _random_cells(
    shape: Shape, count: int, device: Device, generator: Generator | None
) -> Coordinates:
    """Sorted, distinct cells, with every set equally likely."""
    xp = kernels_for(device).xp

    def some_of(total: int) -> Array:
        return xp.sort(draws.permutation((total,), dtypes.int64, device, generator)[:count])

    if 4 * count >= shape[0] * shape[1]:
        return unravel(some_of(shape[0] * shape[1]), shape)
    attempts = (count + count // 4 + 16,)  # nearly always enough to make up for repeats
    while True:
        drawn = [draws.integers(attempts, dtypes.int64, device, generator, 0, n) for n in shape]
        distinct = group(drawn, shape).distinct
        if len(distinct[0]) >= count:
            return take(distinct, some_of(len(distinct[0])))


@scoped
def vstack(
    blocks: Sequence[SparseTensor], format: Format = None, dtype: DTypeLike | None = None
) -> SparseTensor:
    """The blocks end to end along their first axis. A vector counts as one row.

    Args:
        blocks: Sparse tensors whose other axes agree.
        format: "csr" or "coo". By default, that of the blocks, or COO if they differ.
        dtype: By default, that of the blocks together.

    Examples:
        >>> import msparse as ms
        >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
        >>> ms.sparse.vstack([A, ms.sparse.eye(1, 2)]).to_dense().tolist()
        [[1.0, 0.0], [2.0, 3.0], [1.0, 0.0]]
    """
    return _joined(_as_matrices(blocks, "blocks"), (0,), format, dtype)


@scoped
def hstack(
    blocks: Sequence[SparseTensor], format: Format = None, dtype: DTypeLike | None = None
) -> SparseTensor:
    """The blocks end to end along their second axis, or vectors along their only one."""
    as_blocks(blocks, "blocks")
    return _joined(blocks, (min(blocks[0].ndim - 1, 1),), format, dtype)


@scoped
def block_diag(
    mats: Sequence[SparseTensor], format: Format = None, dtype: DTypeLike | None = None
) -> SparseTensor:
    """The matrices corner to corner along the diagonal. Batch axes and dense axes must agree."""
    blocks = _as_matrices(mats, "mats")
    columns = max(blocks[0]._pattern.sparse_ndim - 1, 1)
    return _joined(blocks, (columns - 1, columns), format, dtype)


def _as_matrices(blocks: Sequence[SparseTensor], what: str) -> list[SparseTensor]:
    as_blocks(blocks, what)
    return [reshaped(block, (1, -1)) if block.ndim == 1 else block for block in blocks]


def _joined(
    blocks: Sequence[SparseTensor], axes: tuple[int, ...], format: Format, dtype: DTypeLike | None
) -> SparseTensor:
    kind = _as_format(format)
    if kind is CSRPattern and blocks[0].ndim < 2:
        raise ValueError(f"the CSR format needs at least two axes, not shape {blocks[0].shape}")
    return joined(blocks if dtype is None else [b.astype(dtype) for b in blocks], axes, kind)


def _as_format(format: Format) -> type[Pattern] | None:
    if format not in (None, "csr", "coo"):
        raise ValueError(f'format must be "csr" or "coo", not {format!r}')
    return None if format is None else CSRPattern if format == "csr" else COOPattern


def _dtype_or_default(dtype: DTypeLike | None) -> DType:
    return dtypes.default_dtype("f") if dtype is None else dtypes.as_dtype(dtype)


@scoped
def tril(A: SparseTensor, k: int = 0, format: Format = None) -> SparseTensor:
    """The entries of each matrix on and below the diagonal `k` places above the main one.

    The format is by default that of `A`.
    """
    return _triangle(A, k, format, is_lower=True)


@scoped
def triu(A: SparseTensor, k: int = 0, format: Format = None) -> SparseTensor:
    """The entries of each matrix on and above the diagonal `k` places above the main one.

    The format is by default that of `A`.
    """
    return _triangle(A, k, format, is_lower=False)


def _triangle(sparse: SparseTensor, offset: int, format: Format, is_lower: bool) -> SparseTensor:
    require_format(Sparse, A=sparse)
    kind, result = _as_format(format), triangle(sparse, offset, is_lower)
    return result if kind is None else formats.csr_or_coo(result, kind)


@scoped
def kron(A: SparseTensor, B: SparseTensor, format: Format = None) -> SparseTensor:
    """The Kronecker product: a copy of `B`, times the value, for each entry of `A`.

    The format is by default CSR if `A` is, and otherwise COO.
    """
    require_format(Sparse, A=A, B=B)
    return kronecker(A, B, _as_format(format))


def block_array(
    blocks: Sequence[Sequence[SparseTensor | None]],
    *,
    format: Format = None,
    dtype: DTypeLike | None = None,
) -> SparseTensor:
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
        kind = _as_format(format) or (CSRPattern if is_csr else COOPattern)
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


def _extents(blocks: dict[tuple[int, int], SparseTensor], axis: int, count: int) -> list[int]:
    """The size of each row or column of blocks, which is 0 if all of its blocks are None."""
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
        pattern = checked_edges(edges[1], edges[0], (*extents, *values.shape[1:]))
        # A view, so that the caller's tensor is not marked as the values of a sparse one.
        given = wrap_sparse(pattern, values.reshape(values.shape))
        return formats.snapshot(formats.as_csr(given), given)
