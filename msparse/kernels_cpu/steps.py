"""Running the steps of `_base/steps.py`."""

import functools

from msparse._base.arrays import Array
from msparse._base.steps import Step, identity_of_step
from msparse.kernels_cpu.compiler.jit import ParallelKernel, inlined


def for_each(step: Step, count: int, offsets: Array | None, work: int, *arguments: object) -> None:
    """`step(item, *arguments)` for `count` items. If their costs differ, `offsets` adds them up."""
    _kernel_of(step)(count, offsets, work, arguments)


@functools.cache
def _kernel_of(step: Step) -> ParallelKernel:
    take = inlined(step)

    def each(items: range, arguments: tuple[object, ...]) -> None:
        """Take the step for each item."""
        for item in items:
            take(item, *arguments)

    return ParallelKernel(each, (identity_of_step(step),))
