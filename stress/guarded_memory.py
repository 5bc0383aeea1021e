"""A NumPy allocator that gives each array pages of its own, between two that cannot be touched.

A block is a header page, a guard page, the array's pages and another guard page. The allocator is
compiled, because NumPy also calls it where Python code cannot run.
"""

import ctypes
import enum
import mmap

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

_PAGE = mmap.PAGESIZE
_OPEN, _CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, 0
_FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_SET_HANDLER = 304  # the place of PyDataMem_SetHandler in NumPy's C API

_word, _int = types.intp, types.intc
_mmap = types.ExternalFunction("mmap", _word(_word, _word, _int, _int, _int, _word))
_mprotect = types.ExternalFunction("mprotect", _int(_word, _word, _int))
_munmap = types.ExternalFunction("munmap", _int(_word, _word))
_memmove = types.ExternalFunction("memmove", _word(_word, _word, _word))


class Side(enum.IntEnum):
    """The end of each array that touches a guard page."""

    START = 0
    END = 1


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler. Its context is the side."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_ssize_t),
        ("functions", ctypes.c_void_p * 4),
    )


@intrinsic
def _pointer(_: object, address: types.Integer) -> tuple:
    def generate(context: object, builder: object, signature: object, operands: list) -> object:
        return builder.inttoptr(operands[0], operands[0].type.as_pointer())

    return types.CPointer(_word)(_word), generate


@numba.njit(inline="always")
def _block_of(address: int) -> int:
    return address - address % _PAGE - 2 * _PAGE


@numba.cfunc(_word(_word, _word))
def _malloc(side: int, size: int) -> int:
    size = max(size, 1)
    room = size + -size % _PAGE
    block = _mmap(0, room + 3 * _PAGE, _CLOSED, _FLAGS, -1, 0)
    if block == -1 or _mprotect(block, _PAGE, _OPEN) or _mprotect(block + 2 * _PAGE, room, _OPEN):
        return 0
    _pointer(block)[0] = size
    return block + 2 * _PAGE + side * (room - size)


@numba.cfunc(_word(_word, _word, _word))
def _calloc(side: int, count: int, itemsize: int) -> int:
    return _malloc(side, count * itemsize)


@numba.cfunc(types.void(_word, _word, _word))
def _free(side: int, address: int, unreliable_size: int) -> None:
    if address:
        block = _block_of(address)
        _munmap(block, _pointer(block)[0] + 3 * _PAGE)


@numba.cfunc(_word(_word, _word, _word))
def _realloc(side: int, old: int, size: int) -> int:
    new = _malloc(side, size)
    if old and new:
        _memmove(new, old, min(size, _pointer(_block_of(old))[0]))
        _free(side, old, 0)
    return new


def _capsule(side: Side) -> object:
    functions = tuple(function.address for function in (_malloc, _calloc, _realloc, _free))
    parts = _Handler(b"guarded", 1, side, functions), ctypes.create_string_buffer(b"mem_handler")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(parts))  # arrays may outlive this module
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    return signature(("PyCapsule_New", ctypes.pythonapi))(*map(ctypes.addressof, parts), None)


def guard_allocations(side: Side) -> None:
    """Guard every array that NumPy goes on to allocate in the current `contextvars` context."""
    table = ctypes.POINTER(ctypes.c_void_p)
    signature = ctypes.PYFUNCTYPE(table, ctypes.py_object, ctypes.c_char_p)
    get_pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    api = get_pointer(np._core._multiarray_umath._ARRAY_API, None)
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(api[_SET_HANDLER])
    set_handler(_capsule(side))
