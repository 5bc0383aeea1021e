"""The CPU back end, which is a `Backend`. Nothing here is part of msparse's public API."""

from msparse.kernels_cpu.convert import (
    cast,
    compress_rows,
    expand_rows,
    from_dense,
    is_nonzero,
    to_dense,
)
from msparse.kernels_cpu.convolution import convolution_weights, convolve
from msparse.kernels_cpu.descent import descend
from msparse.kernels_cpu.gemm import bind_gemm
from msparse.kernels_cpu.gemm.array_headers import address_of, survey
from msparse.kernels_cpu.kronecker_product import kronecker
from msparse.kernels_cpu.masks import true_positions, trues_before
from msparse.kernels_cpu.matrix_product import mm
from msparse.kernels_cpu.merging import compare, intersect, merge
from msparse.kernels_cpu.reduced_product import extreme_mm, mean_mm, winners_mm, winners_sddmm
from msparse.kernels_cpu.sampled_product import masked_product, sddmm
from msparse.kernels_cpu.selection import look_up, take_rows
from msparse.kernels_cpu.softmax import row_extremes, row_softmax, row_softmax_gradient
from msparse.kernels_cpu.solving.factorization import factorize
from msparse.kernels_cpu.solving.substitution import substitute
from msparse.kernels_cpu.solving.vectors import (
    add_rows,
    divide,
    inner_products,
    scale_and_add,
    subtract_rows,
)
from msparse.kernels_cpu.sorting import (
    argsort,
    gather,
    has_increasing_rows,
    partition,
    scatter,
    sort_by_key,
    stable_order,
    transpose,
)
from msparse.kernels_cpu.sparse_product import bind_spgemm, spgemm
from msparse.kernels_cpu.sparse_product.top_products import top_products
from msparse.kernels_cpu.steps import for_each
from msparse.kernels_cpu.storage import (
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
from msparse.kernels_cpu.sums import column_sums, row_sums, total
from msparse.kernels_cpu.top_entries import top_mask
from msparse.kernels_cpu.transposed_product import transposed_mv
from msparse.kernels_cpu.vector_product import mv, optimized_mv
