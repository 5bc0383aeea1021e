"""Running the steps of `_base/steps.py`, with a thread for each item."""

import functools

import numpy as np

from msparse._base.arrays import Array
from msparse._base.steps import Step, identity_of_step
from msparse.kernels_cuda.compiler.launching import Kernel
from msparse.kernels_cuda.runtime import cuda, device_function


def for_each(step: Step, count: int, offsets: Array | None, work: int, *arguments: object) -> None:
    _kernel_of(step).launch(count, count, arguments)


@functools.cache
def _kernel_of(step: Step) -> Kernel:
    take = device_function(step)

    @Kernel
    def each(count: int, arguments: tuple[object, ...]) -> None:
        """Take the step for one item."""
        item = np.int64(cuda.grid(1))
        if item < count:
            take(item, *arguments)

    each.constants = (identity_of_step(step),)
    return each
