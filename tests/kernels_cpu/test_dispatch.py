"""Public calls reach each strategy in docs/architecture.md's table of CPU kernels.

A fallback gives the same results, so these tests look at the kernels that are launched.
"""

import inspect
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from strategy_matrices import (
    finite_elements,
    integers,
    pruned_layer,
    short_uneven_rows,
    solid_elements,
    some_long_rows,
    stencil,
    wide_stencil,
    with_row_lengths,
)

import msparse as ms
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.jit import ParallelKernel
from msparse.kernels_cpu.compiler.threads import pool


@pytest.fixture
def launches(monkeypatch):
    """A function that makes a call and returns its launches by the names of their kernels.

    A launch has its `count` of items, and its arguments under the kernel's names for them.
    """
    found, launch = {}, ParallelKernel.__call__

    def record(kernel, count, offsets, work, *arguments, **options):
        parameters = list(inspect.signature(kernel._body).parameters.values())[-len(arguments) :]
        named = {
            it.name: getattr(it.annotation, "_make", lambda same: same)(argument)
            for it, argument in zip(parameters, arguments, strict=True)
        }
        summary = SimpleNamespace(count=count, kernel=kernel._body.__qualname__, **named)
        found.setdefault(kernel._body.__name__.lstrip("_"), []).append(summary)
        launch(kernel, count, offsets, work, *arguments, **options)

    def run(call, repeats=1):
        """With `repeats`, only the last call counts."""
        for _ in range(repeats):
            found.clear()
            call()
        return dict(found)

    monkeypatch.setattr("msparse.kernels_cpu.compiler.deferral.patience", 0)
    monkeypatch.setattr(ParallelKernel, "__call__", record)
    return run


def tensor(matrix):
    return ms.from_scipy(matrix).coalesce()


def times(matrix, *width):
    dense = integers(matrix.shape[1], *width)
    return lambda: matrix @ dense


def test_mv_adds_eight_products_a_step():
    """Each of eight lanes has its own total, so the two large terms meet no small one."""
    row = ms.from_scipy(sp.csr_array(np.float32([[2**24, *[1] * 7, -(2**24), *[1] * 7]])))
    assert (row @ ms.ones(16)).item() == 14


@pytest.mark.parametrize(("columns", "dtype"), [(2**16, np.uint16), (2**16 + 1, np.int32)])
def test_mv_reads_16_bit_columns_from_its_third_product_if_they_fit(launches, columns, dtype):
    multiply = times(tensor(with_row_lengths(np.arange(400), columns)))
    found = [launches(multiply)["mv_csr"][0].columns.dtype for _ in range(4)]
    assert found == [np.int32, np.int32, dtype, dtype]


@pytest.mark.parametrize(
    ("make", "kernel"),
    [
        (short_uneven_rows, "mv_by_length"),
        (stencil, "mv_stencil"),
        (wide_stencil, "mv_stencil"),
        (finite_elements, "mv_equal_rows"),
        (some_long_rows, "mv_csr"),
    ],
)
def test_a_reused_pattern_chooses_its_kernel_for_mv(launches, make, kernel):
    assert launches(times(tensor(make())), repeats=4).keys() == {kernel}


@pytest.mark.parametrize(
    ("make", "kernel"),
    [
        (stencil, "mv_dia"),
        (lambda: pickle.loads(pickle.dumps(stencil())), "mv_dia"),  # its dtype is another object
        (short_uneven_rows, "mv_sell"),
        (some_long_rows, "mv_csr"),
    ],
)
def test_optimize_chooses_a_layout(launches, make, kernel):
    assert launches(times(ms.from_scipy(make()).optimize())).keys() == {kernel}


def test_optimize_gives_a_pruned_layer_windows_if_registers_are_wide(launches):
    layer = ms.from_scipy(sp.random_array((64, 500), density=0.1, dtype=np.float32, rng=0))
    fast, x = layer.optimize(), ms.ones(500)
    kernel = "mv_windows" if simd.register_bytes() == 64 else "mv_csr"
    assert launches(lambda: fast @ x).keys() == {kernel}


def test_mv_reads_unsorted_values_through_their_permutation(launches):
    listed = stencil().tocoo()
    unsorted = ms.COOTensor(np.c_[listed.coords][::-1], listed.data[::-1], listed.shape)
    found = launches(times(unsorted), repeats=2)
    assert found.keys() == {"mv_csr"}
    assert found["mv_csr"][0].operands.order.tolist() == list(reversed(range(listed.nnz)))


def test_a_vector_on_the_left_is_scattered_into_parts(launches):
    matrix = tensor(with_row_lengths(np.full(2000, 100), 1000))
    found = launches(lambda: integers(2000) @ matrix)
    assert found.keys() == {"scatter_numbers", "add_parts"}
    assert found["scatter_numbers"][0].count == 8


@pytest.mark.parametrize(
    ("register_bytes", "width", "kernel"),
    [
        (64, 3, "3_1"),
        (64, 41, "16_3"),
        (64, 250, "16_16"),
        (16, 141, "4_8"),
    ],
)
def test_mm_holds_a_tile_in_registers(launches, monkeypatch, register_bytes, width, kernel):
    """A kernel's name ends with its lanes and its registers."""
    monkeypatch.setattr("msparse.kernels_cpu.compiler.simd.register_bytes", lambda: register_bytes)
    ((launch,),) = launches(times(tensor(with_row_lengths([3, 0, 9], 20)), width)).values()
    assert launch.kernel.endswith(f"mm_tiles_{kernel}")


@pytest.mark.parametrize(("make", "is_scattered"), [(short_uneven_rows, True), (stencil, False)])
def test_mm_prefetches_scattered_rows(launches, make, is_scattered):
    (launch,) = launches(times(tensor(make()), 100))["mm_tiles"]
    assert (launch.tiled.ahead is not None) == is_scattered


@pytest.mark.parametrize(("rows", "streams"), [(20_003, True), (2003, False)])
def test_mm_writes_a_large_result_past_the_cache(launches, rows, streams):
    (launch,) = launches(times(tensor(stencil(rows)), 128))["mm_tiles"]
    assert launch.streams == streams


@pytest.mark.parametrize(
    ("make", "width", "kernel"),
    [
        (finite_elements, 100, "mm_equal_rows"),
        (finite_elements, 3, "mm_tiles"),
        (solid_elements, 3, "mm_equal_rows"),
        (pruned_layer, 100, "mm_panels"),
        (some_long_rows, 100, "mm_blocks"),
        (stencil, 100, "mm_tiles"),
    ],
)
def test_a_reused_pattern_chooses_its_kernel_for_mm(launches, monkeypatch, make, width, kernel):
    monkeypatch.setattr(pool, "count", min(pool.count, 32))
    multiply = times(tensor(make()), width)
    assert launches(multiply, repeats=2).keys() == {"mm_tiles"}
    assert kernel in launches(multiply)


@pytest.mark.parametrize(
    "select", [lambda A: A[:, np.arange(A.shape[1]) % 3 == 0], lambda A: A.eliminate_zeros()]
)
def test_entries_are_chosen_by_the_bits_of_a_mask(launches, select):
    matrix = stencil(500)
    matrix.data[::2] = 0
    assert launches(lambda: select(ms.from_scipy(matrix))).keys() >= {"list_bits", "rank_bits"}


@pytest.mark.parametrize(
    ("row_length", "kernels"),
    [(3, set()), (30, {"spgemm_count_long", "spgemm_list_long", "spgemm_values"})],
)
def test_a_sparse_product_sorts_few_terms_and_unites_bitmaps_of_many(launches, row_length, kernels):
    matrix = tensor(with_row_lengths(np.full(300, row_length), 300))
    found = launches(lambda: matrix @ matrix)
    short = {"spgemm_count_short", "spgemm_fill_short"}
    assert {name for name in found if name.startswith("spgemm")} == short | kernels
    (fill,) = found["spgemm_fill_short"]
    is_sorted = np.diff(fill.left.products_before) <= fill.left.most_sorted
    assert set(is_sorted) == {not kernels}


def test_equal_rows_of_a_sparse_product_share_their_work(launches):
    matrix = tensor(finite_elements())
    found = launches(lambda: matrix @ tensor(with_row_lengths(np.full(5000, 30), 300)))
    assert "spgemm_equal_rows" in found
    assert found["spgemm_list_long"][0].repeats.sum() == matrix.shape[0] - 1500


@pytest.mark.parametrize(("row_length", "kernel"), [(2, "spgemm_replay"), (30, "spgemm_values")])
def test_a_repeated_sparse_product_computes_only_its_values(launches, row_length, kernel):
    matrix = tensor(with_row_lengths(np.full(100, row_length), 100))
    assert launches(lambda: matrix @ matrix, repeats=4).keys() == {kernel}


def test_the_gradient_of_stored_values_is_sampled(launches):
    matrix, dense = tensor(with_row_lengths([3, 0, 9], 20)).requires_grad_(), integers(20, 141)
    assert "sddmm_tiles" in launches((matrix @ dense).sum().backward)
    assert "spgemm_masked" in launches((matrix @ tensor(sp.csr_array(dense))).sum().backward)


@pytest.mark.parametrize(
    ("call", "kernels"),
    [
        (lambda A, B: A + B, {"merge_rows"}),
        (lambda A, B: A.multiply(B), {"intersect_rows_kernel"}),
        (lambda A, B: A.topk(2), {"mark_best"}),
        (lambda A, B: ms.sparse.topk_matmul(A, B, 2), {"spgemm_top"}),
        (lambda A, B: A.mm(integers(50, 141), reduce="max"), {"mm_reduced"}),
        (lambda A, B: ms.sparse.nn.functional.softmax(A), {"find_extremes", "divide_by_sums"}),
        (lambda A, B: A.T.indices, {"count_keys", "place_rows"}),
    ],
    ids=["add", "multiply", "topk", "topk_matmul", "max", "softmax", "transpose"],
)
def test_an_operation_has_kernels_of_its_own(launches, call, kernels):
    A, B = (tensor(with_row_lengths(np.arange(50) % most, 50)) for most in (7, 9))
    assert launches(lambda: call(A, B)).keys() >= kernels


def test_coordinates_get_a_counting_sort_for_each_axis(launches):
    listed = stencil(500).tocoo()
    order = np.random.default_rng(0).permutation(listed.nnz)
    shuffled = ms.COOTensor(np.c_[listed.coords][order], listed.data[order], listed.shape)
    assert len(launches(shuffled.coalesce)["count_keys"]) == 2


def test_sums_accumulate_in_64_bits_and_columns_in_parts(launches):
    matrix = tensor(with_row_lengths(np.full(2000, 100), 1000))
    (rows,) = launches(lambda: matrix.sum(1))["sum_segments"]
    (columns,) = launches(lambda: matrix.sum(0))["sum_columns"]
    assert rows.terms.zero.dtype == columns.others.dtype == np.float64
    assert columns.count == 8


@pytest.mark.parametrize(("extent", "is_packed"), [(9, False), (200, True)])
def test_grouped_products_share_a_launch_that_packs_large_operands(
    launches, monkeypatch, extent, is_packed
):
    monkeypatch.setattr("msparse.kernels_cpu.gemm.empty", np.zeros)
    squares = [integers(size, size) for size in (5, extent, 20)]
    (launch,) = launches(lambda: ms.grouped_mm(squares, squares))["gemm_tiles"]
    assert launch.count >= len(squares)
    assert launch.scratch.any() == is_packed


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (integers(2, 200), integers(200, 300)),
        (integers(2, 200), integers(300, 200).T),
        (integers(200, 8), integers(8, 300)),
    ],
    ids=["scaled additions", "dot products", "few terms"],
)
def test_a_thin_product_passes_over_its_large_matrix(launches, left, right):
    found = launches(lambda: ms.grouped_mm([left], [right]))
    assert found.keys() & {"thin_tiles", "gemm_tiles"} == {"thin_tiles"}


@pytest.mark.parametrize("optimizer", [ms.optim.SGD, ms.optim.Adam])
@pytest.mark.parametrize(("sparse_grad", "rows"), [(False, []), (True, [1, 3])])
def test_an_optimizer_makes_one_pass_over_the_rows_with_gradients(
    launches, optimizer, sparse_grad, rows
):
    table = ms.ones(5, 3).requires_grad_()
    ms.index_select(table, 0, [3, 1], sparse_grad=sparse_grad).sum().backward()
    (launch,) = launches(optimizer([table]).step)["descend"]
    assert launch.step.rows.tolist() == rows


def positive_definite(size):
    matrix = stencil(size)
    return tensor((matrix + matrix.T + 99 * sp.eye_array(size, dtype=np.float32)).tocsr())


@pytest.mark.parametrize("solve", [ms.linalg.cg, ms.linalg.bicgstab, ms.linalg.gmres])
def test_krylov_methods_add_up_blocks_of_a_fixed_length(launches, solve):
    matrix = positive_definite(3000)
    found = launches(lambda: solve(matrix, integers(3000)))
    for kernel in "inner_products", "add_rows":
        assert 3 in {launch.count for launch in found[kernel]}  # blocks of 1,024


def test_a_triangle_is_swept_by_level_and_length_within_windows(launches):
    """Rows 2, 4 and 5 wait for others. Row 1024 waits for none, but lies in the next window."""
    below = sp.coo_array((np.ones(4, np.float32), ([2, 2, 4, 5], [0, 1, 0, 0])), (1025, 1025))
    matrix = tensor((below + sp.eye_array(1025, dtype=np.float32)).tocsr())
    (launch,) = launches(lambda: ms.linalg.solve_triangular(matrix, integers(1025, 3)))["sweep"]
    assert launch.count == 3
    assert launch.matrix.rows[-4:].tolist() == [4, 5, 2, 1024]


@pytest.mark.parametrize(
    ("build", "is_hermitian"), [(ms.linalg.ic0, True), (ms.linalg.ilu0, False)]
)
def test_incomplete_factors_share_one_elimination(launches, build, is_hermitian):
    matrix = positive_definite(500)
    (launch,) = launches(lambda: build(matrix))["eliminate"]
    assert launch.is_hermitian == is_hermitian
