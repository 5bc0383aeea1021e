"""The CPU back end. Internal: nothing here is part of msparse's public API.

Launchers take raw arrays, choose a strategy and check nothing. Their inputs may have any layout;
an `out` is contiguous and overlaps no input. Those that do arithmetic never see float16.
"""

from msparse.kernels_cpu.buffers import address_of, survey
from msparse.kernels_cpu.convert import compress_rows, expand_rows, from_dense, to_dense
from msparse.kernels_cpu.frozen import frozen_mv
from msparse.kernels_cpu.gemm import bind_gemm
from msparse.kernels_cpu.matrix_product import mm
from msparse.kernels_cpu.merging import merge
from msparse.kernels_cpu.pointwise import absolute, cast
from msparse.kernels_cpu.reduced_product import extreme_mm, mean_mm, winners_mm, winners_sddmm
from msparse.kernels_cpu.sampled_product import masked_product, sddmm
from msparse.kernels_cpu.selection import take_rows
from msparse.kernels_cpu.softmax import row_maxima, row_softmax, row_softmax_gradient
from msparse.kernels_cpu.sorting import (
    gather,
    has_increasing_rows,
    scatter,
    sort_by_key,
    stable_order,
    transpose,
)
from msparse.kernels_cpu.sparse_product import bind_spgemm, spgemm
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
    to_host,
    xp,
    zeros,
)
from msparse.kernels_cpu.sums import column_sums, row_sums, total
from msparse.kernels_cpu.vector_product import mv

__all__ = [
    "absolute",
    "address_of",
    "bind_gemm",
    "bind_spgemm",
    "cast",
    "column_sums",
    "compress_rows",
    "contiguous",
    "empty",
    "expand_rows",
    "extreme_mm",
    "from_dense",
    "from_host",
    "frozen_mv",
    "gather",
    "has_increasing_rows",
    "is_contiguous",
    "is_writable",
    "masked_product",
    "may_overlap",
    "mean_mm",
    "merge",
    "mm",
    "mv",
    "read_only",
    "release_memory",
    "require_bytes",
    "require_room",
    "row_maxima",
    "row_softmax",
    "row_softmax_gradient",
    "row_sums",
    "scatter",
    "sddmm",
    "sort_by_key",
    "spgemm",
    "stable_order",
    "survey",
    "take_rows",
    "to_dense",
    "to_host",
    "total",
    "transpose",
    "winners_mm",
    "winners_sddmm",
    "xp",
    "zeros",
]  # fmt: skip
