"""Adding up a row's terms in a tile of registers, in the order that every kernel of mm keeps."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler import simd
from msparse.kernels_cpu.compiler.intrinsics import CACHE_LINE
from msparse.kernels_cpu.compiler.jit import inlined
from msparse.kernels_cpu.compiler.simd import Vector
from msparse.kernels_cpu.tiles import prefetch_tile

_Totals = TypeVar("_Totals")
_STREAMED_BYTES = 6 << 20  # a larger result would only push the operands out of the cache


class Terms(NamedTuple):
    """Entry `k` gives `values[k] * dense[indices[k], column:column + span]`."""

    indices: Array
    values: Array
    dense: Array
    width: int  # of `dense`, so that a kernel can make it a constant
    column: int
    span: int
    ahead: int | None  # see `lookahead`


def streams_to(out: Array) -> bool:
    """Whether to write the tiles of a result past the cache, for which they must be aligned."""
    is_large = out.nbytes > _STREAMED_BYTES
    return (
        is_large
        and out.ctypes.data % CACHE_LINE == 0
        and out.strides[0] % simd.register_bytes() == 0
    )


@inlined
def load_tile(like: Vector, entry: int, terms: Terms) -> Vector:
    """The part of the dense operand that an entry multiplies."""
    indices, _, dense, width, column, span, ahead = terms
    prefetch_tile(like, dense, indices, entry, column, ahead)
    return simd.load(like, dense, indices[entry] * width + column, span)


@inlined
def add_term(totals: Vector, entry: int, terms: Terms) -> Vector:
    return simd.multiply_add(terms.values[entry], load_tile(totals, entry, terms), totals)


def in_chains(
    step: Callable[[_Totals, int, Terms], _Totals], add: Callable[[_Totals, _Totals], _Totals]
) -> Callable[[_Totals, int, int, Terms, int], _Totals]:
    """`add_up(zero, entry, last, terms, chains)`, which takes a `step` for each of those entries.

    They go to one, two or four totals in turn, so that a step need not wait for the one before.
    """

    def add_up(zero: _Totals, entry: int, last: int, terms: Terms, chains: int) -> _Totals:
        first = second = third = fourth = zero
        if chains == 1:
            for each in range(entry, last):
                first = step(first, each, terms)
            return first
        if chains == 4:
            while entry + 3 < last:
                first, second = step(first, entry, terms), step(second, entry + 1, terms)
                third, fourth = step(third, entry + 2, terms), step(fourth, entry + 3, terms)
                entry += 4
        while entry + 1 < last:
            first, second = step(first, entry, terms), step(second, entry + 1, terms)
            entry += 2
        totals = add(second, first)
        if chains == 4:
            totals = add(add(third, fourth), totals)
        return step(totals, entry, terms) if entry < last else totals

    add_up.__name__ = f"{step.__name__}_chains"
    return inlined(add_up)


add_terms = in_chains(add_term, simd.add)
