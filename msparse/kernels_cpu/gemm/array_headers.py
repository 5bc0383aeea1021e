"""Looking at thousands of arrays at once, where Python would take longer than multiplying them."""

from collections.abc import Sequence

import numpy as np

from msparse._base.arrays import Array
from msparse._base.gemm_table import Buffers
from msparse.kernels_cpu.compiler.intrinsics import read_integer
from msparse.kernels_cpu.compiler.jit import ParallelKernel

# The C struct of an ndarray is part of NumPy's stable interface. After Python's object header come
# these fields, each of eight bytes. CPython's `id` is the address of the header.
_HEADER_BYTES = object.__basicsize__
_DATA, _NDIM, _SHAPE, _DESCRIPTOR, _FLAGS = 0, 1, 2, 5, 6
_CONTIGUOUS_AND_ALIGNED, _WRITABLE = 0x0001 | 0x0100, 0x0400


def address_of(array: Array) -> int:
    return array.ctypes.data


def survey(arrays: Sequence[Array]) -> Buffers:
    objects = np.fromiter(map(id, arrays), np.int64, len(arrays))
    facts = np.empty((len(Buffers._fields), len(arrays)), np.int64)
    _read_structs(len(arrays), None, 0, objects, facts)
    return Buffers(*facts)


@ParallelKernel
def _read_structs(items: range, objects: Array, facts: Array) -> None:
    """Fill a column of `facts` with the fields of `Buffers`, from each array's C struct."""
    for item in items:
        fields = objects[item] + _HEADER_BYTES
        ndim, flags = read_integer(fields, 4, 2 * _NDIM), read_integer(fields, 4, 2 * _FLAGS)
        facts[0, item] = read_integer(fields, 8, _DATA)
        facts[1, item] = ndim
        facts[2, item] = read_integer(read_integer(fields, 8, _SHAPE), 8, 0) if ndim else 1
        facts[3, item] = flags & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED
        facts[4, item] = flags & _WRITABLE != 0
        facts[5, item] = read_integer(fields, 8, _DESCRIPTOR)
