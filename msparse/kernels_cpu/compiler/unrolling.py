"""Loops that write where an index array says, with the indices read several at a time.

Many virtual machines and sandboxes forbid a load to overtake a store whose address is unknown. A
plain loop then waits for each index in turn, which can triple its time.
"""

from collections.abc import Callable

from numba import intp

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.intrinsics import prefetch
from msparse.kernels_cpu.compiler.jit import inlined

_STREAMED_KEYS, _STREAM_AHEAD = 1 << 20, 512  # so many come from main memory


def in_batches(step: Callable[..., None], streams: bool = False) -> Callable[..., None]:
    """`loop(keys, first, last, *operands)`, which calls `step(k, keys[k], *operands)` in order.

    If it `streams`, long keys and the first operand are prefetched. Scattered writes keep the
    processor from doing that, which can double the time.
    """
    compiled = inlined(step)

    def loop(keys: Array, first: int, last: int, *operands: object) -> None:
        k = intp(first)
        while k + 4 <= last:
            if streams and len(keys) > _STREAMED_KEYS:
                prefetch(keys, k + _STREAM_AHEAD)
                prefetch(operands[0], k + _STREAM_AHEAD)
            a, b, c, d = keys[k], keys[k + 1], keys[k + 2], keys[k + 3]
            compiled(k, a, *operands)
            compiled(k + 1, b, *operands)
            compiled(k + 2, c, *operands)
            compiled(k + 3, d, *operands)
            k += 4
        for rest in range(k, last):
            compiled(rest, keys[rest], *operands)

    loop.__module__, loop.__name__ = step.__module__, f"{step.__name__}_loop"
    return inlined(loop)
