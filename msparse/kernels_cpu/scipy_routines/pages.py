"""Preparing a fresh array of zeros for additions.

Reading such a page first maps the system's shared page of zeros. The write that follows must then
copy it, loses any huge page, and interrupts the other threads. Writing first avoids all that.
"""

from collections.abc import Callable

import numpy as np

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.intrinsics import swap_word
from msparse.kernels_cpu.compiler.jit import ParallelKernel

_PAGE, _WORD = 4096, 8
_LEAST_BYTES = 4 << 20
_SAMPLES_PER_PAGE = 2


def claim_pages(out: Array, nnz: int, locate: Callable[[Array], Array]) -> None:
    """Write to each page of `out` without changing it, if the entries will write to most of them.

    `locate` gives, for each of some entries, a position in `out` to which it adds. Pages that
    stay untouched take no memory.
    """
    pages = (out.nbytes - _WORD) // _PAGE
    if out.nbytes < _LEAST_BYTES or nnz < _SAMPLES_PER_PAGE * pages:
        return
    step = nnz // (count := _SAMPLES_PER_PAGE * pages)
    sample = step * np.arange(count) + np.random.default_rng(0).integers(step, size=count)
    if 2 * np.count_nonzero(np.bincount(locate(sample) * out.itemsize // _PAGE)) > pages:
        _rewrite_words(pages, None, 100 * pages, out.ctypes.data + -out.ctypes.data % _WORD)


def rows_of(entries: Array, indptr: Array) -> Array:
    return indptr.searchsorted(entries.astype(indptr.dtype), "right") - 1


@ParallelKernel
def _rewrite_words(pages: range, address: int) -> None:
    """Write one word of each page back to itself."""
    for page in pages:
        word = page * (_PAGE // _WORD)
        swap_word(address, word, swap_word(address, word, 0))
