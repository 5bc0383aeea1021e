"""The CUDA back end. Internal, and imported only when a GPU is first asked for.

It has the launchers of `kernels_cpu`, over CuPy arrays on the current device and stream.
"""

from msparse.kernels_cuda.convert import (
    cast,
    compress_rows,
    expand_rows,
    from_dense,
    is_nonzero,
    to_dense,
)
from msparse.kernels_cuda.convolution import convolution_weights, convolve
from msparse.kernels_cuda.descent import descend
from msparse.kernels_cuda.gemm import address_of, bind_gemm, survey
from msparse.kernels_cuda.kronecker_product import kronecker
from msparse.kernels_cuda.matrix_product import mm, mm_by_head
from msparse.kernels_cuda.merging import compare, intersect, merge
from msparse.kernels_cuda.reduced_product import extreme_mm, mean_mm, winners_mm
from msparse.kernels_cuda.runtime import (
    chosen_device,
    device_count,
    on_device,
    require_supported,
    synchronize,
)
from msparse.kernels_cuda.sampled_product import masked_product, sddmm, sddmm_by_head, winners_sddmm
from msparse.kernels_cuda.selection import look_up, take_rows, true_positions, trues_before
from msparse.kernels_cuda.softmax import row_extremes, row_softmax, row_softmax_gradient
from msparse.kernels_cuda.solver_vectors import (
    add_rows,
    cg_advance,
    cg_turn,
    divide,
    inner_products,
    product_shares,
    scale_and_add,
    subtract_rows,
)
from msparse.kernels_cuda.sorting import (
    argsort,
    gather,
    has_increasing_rows,
    partition,
    scatter,
    sort_by_key,
    stable_order,
    top_mask,
    transpose,
)
from msparse.kernels_cuda.sparse_product import bind_spgemm, spgemm, top_products
from msparse.kernels_cuda.steps import for_each
from msparse.kernels_cuda.storage import (
    contiguous,
    empty,
    from_host,
    is_contiguous,
    is_writable,
    may_overlap,
    read_only,
    release_memory,
    require_bytes,
    require_room,
    same_bits,
    to_host,
    xp,
    zeros,
)
from msparse.kernels_cuda.streams import hold_memory_of
from msparse.kernels_cuda.sums import column_sums, row_sums, total
from msparse.kernels_cuda.triangular import factorize, substitute
from msparse.kernels_cuda.vector_product import mv, optimized_mv, transposed_mv
