"""Dividing a triangle's levels among launches."""

import itertools
from collections.abc import Iterator

import numpy as np

from msparse._base.triangle import Triangle
from msparse.kernels_cuda.runtime import BLOCK

_NARROW_TURNS = 4  # a block takes this many in the time of a launch


def stages(triangle: Triangle, lanes: int) -> Iterator[tuple[int, int, int]]:
    """The first and last level and the threads of each launch, if a row takes `lanes` threads.

    A wide level has a launch to itself. A run of narrow ones shares one block, and its barrier.
    """
    threads = lanes * np.diff(triangle.host_bounds).astype(np.int64)
    wide = np.flatnonzero(threads > _NARROW_TURNS * BLOCK)
    cuts = np.unique(np.concatenate([[0, len(threads)], wide, wide + 1])).tolist()
    for first, last in itertools.pairwise(cuts):
        yield first, last, BLOCK * (-(-int(threads[first]) // BLOCK) if last == first + 1 else 1)
