"""Preparing a fresh array of zeros for additions.

Reading such a page first maps the system's shared page of zeros. The write that follows must then
copy it, loses any huge page, and interrupts the other threads. Writing first avoids all that.
"""

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.intrinsics import swap_word
from msparse.kernels_cpu.compiler.jit import ParallelKernel

_PAGE, _WORD = 4096, 8
_LEAST_BYTES = 4 << 20
_WRITES_PER_PAGE = 4  # with fewer, many pages would stay untouched and take no memory


def claim_pages(out: Array, writes: int) -> None:
    """Write to each page of an array that is about to get so many writes, and change nothing."""
    pages = (out.nbytes - _WORD) // _PAGE
    if out.nbytes >= _LEAST_BYTES and writes >= _WRITES_PER_PAGE * pages:
        _rewrite_words(pages, None, 100 * pages, out.ctypes.data + -out.ctypes.data % _WORD)


@ParallelKernel
def _rewrite_words(worker: int, start: int, stop: int, address: int) -> None:
    for page in range(start, stop):
        word = page * (_PAGE // _WORD)
        swap_word(address, word, swap_word(address, word, 0))
