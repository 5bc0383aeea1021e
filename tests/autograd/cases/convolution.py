"""Finite-difference cases for convolution and pooling."""

from support.gradients import Case, numbers

import msparse as ms
from msparse.sparse.nn import functional

POINTS = [[0, 1, 2, 0], [0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 1, 1], [0, 1, 2, 0], [0, 2, 2, 1]]


def layer(name, function, *parameters, **options):
    def of_values(values, *others):
        return function(ms.COOTensor(POINTS, values, (2, 3, 3, 3, 2)), *others, **options).values

    return Case(name, of_values, [numbers(len(POINTS), 2), *parameters])


CASES = [
    layer("conv3d", functional.conv3d, numbers(2, 1, 3, 2, 3), numbers(3), stride=2, padding=1),
    layer("subm_conv3d", functional.subm_conv3d, numbers(1, 3, 3, 2, 1)),
    layer("max_pool3d", functional.max_pool3d, kernel_size=2, stride=1),
]
