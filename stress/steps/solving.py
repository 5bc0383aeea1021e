"""Linear systems, made from a matrix's entries and a diagonal that outweighs them."""

import numpy as np

import msparse as ms
from msparse import linalg
from stress.formulas import incomplete_product
from stress.inputs import Draw
from stress.mirror import COO, Mirror, check_close, require
from stress.promotion import fractional, widened
from stress.steps.registry import step


def _is_small_matrix(a: Mirror) -> bool:
    return a.sparse_ndim == a.dense.ndim == 2 and max(a.shape) <= 30


def _system(
    draw: Draw, a: Mirror, is_hermitian: bool
) -> tuple[ms.SparseTensor, np.ndarray, np.ndarray]:
    """A square tensor with the order and the duplicates of `a`, its elements and what it stores."""
    size, values = max(a.shape), widened(a.tensor.values.asnumpy(), fractional(a.dtype))
    places = np.array(np.unravel_index(a.cells, a.shape))
    if is_hermitian:
        places, values = np.hstack([places, places[::-1]]), np.append(values, values.conj())
    values = np.append(values / (2 * abs(values).sum() + 1), np.full(size, 2, values.dtype))
    places = np.hstack([places, [np.arange(size)] * 2])
    dense, stored = np.zeros((size, size), values.dtype), np.zeros((size, size), bool)
    np.add.at(dense, tuple(places), values)
    stored[tuple(places)] = True
    tensor = COO(draw.given(places.T), draw.given(values), dense.shape)
    return tensor.to_csr() if draw.chance(0.5) else tensor, dense, stored


@step(_is_small_matrix, weight=2)
def iterative_solve(draw: Draw, a: Mirror) -> None:
    solve = draw.one_of((linalg.cg, linalg.bicgstab, linalg.gmres))
    factorise = draw.one_of(
        (None, linalg.jacobi, linalg.amg, linalg.ic0 if solve is linalg.cg else linalg.ilu0)
    )
    draw.note(solve.__name__, "with", factorise)
    matrix, dense, _ = _system(draw, a, is_hermitian=solve is linalg.cg)
    b = draw.numbers((len(dense), *draw.extents(draw.below(2))), dense.dtype)
    leaf = ms.as_tensor(draw.given(b)).requires_grad_()
    is_matrix_free = solve is linalg.cg and draw.chance(0.3)
    draw.note("matrix-free:", is_matrix_free)
    result = solve(matrix.mv if is_matrix_free else matrix, leaf, M=factorise and factorise(matrix))
    require(result.converged, "it has not converged")
    check_close(result.x, np.linalg.solve(dense, b), b.dtype)
    result.x.real.sum().backward()
    check_close(leaf.grad, np.linalg.solve(dense.conj().T, np.ones_like(b)), b.dtype)


@step(_is_small_matrix)
def solve(draw: Draw, a: Mirror) -> None:
    """By the method that `solve` chooses, or on the CPU also by `lu`."""
    matrix, dense, _ = _system(draw, a, is_hermitian=draw.chance(0.5))
    b = draw.numbers((len(dense), *draw.extents(draw.below(2))), dense.dtype)
    expected, leaf = np.linalg.solve(dense, b), ms.as_tensor(draw.given(b)).requires_grad_()
    check_close(x := linalg.solve(matrix, leaf), expected, b.dtype)
    x.real.sum().backward()
    check_close(leaf.grad, np.linalg.solve(dense.conj().T, np.ones_like(b)), b.dtype)
    if draw.device == "cpu":
        check_close(linalg.lu(matrix)(draw.given(b)), expected, b.dtype)


@step(_is_small_matrix)
def precondition(draw: Draw, a: Mirror) -> None:
    factorise = draw.one_of((linalg.jacobi, linalg.ic0, linalg.ilu0))
    draw.note(factorise.__name__)
    matrix, dense, stored = _system(draw, a, is_hermitian=factorise is linalg.ic0)
    stored = np.eye(len(dense), dtype=bool) if factorise is linalg.jacobi else stored
    b = draw.numbers((len(dense),), dense.dtype)
    expected = np.linalg.solve(incomplete_product(dense, stored), b)
    check_close(factorise(matrix)(draw.given(b)), expected, b.dtype, tolerance=2e-6)


@step(_is_small_matrix)
def solve_triangular(draw: Draw, a: Mirror) -> None:
    is_lower, is_unit = draw.chance(0.5), draw.chance(0.3)
    draw.note("lower:", is_lower, "unit diagonal:", is_unit)
    matrix, dense, _ = _system(draw, a, is_hermitian=False)
    if is_unit:
        np.fill_diagonal(dense, 1)
    b = draw.numbers((len(dense), *draw.extents(draw.below(2))), dense.dtype)
    expected = np.linalg.solve(np.tril(dense) if is_lower else np.triu(dense), b)
    result = linalg.solve_triangular(matrix, draw.given(b), is_lower, is_unit)
    check_close(result, expected, b.dtype, tolerance=2e-6)
