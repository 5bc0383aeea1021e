"""What MKL and AOCL-Sparse share: matrices behind handles, and products of two of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from ctypes import byref, c_char, c_void_p
from functools import partial
from typing import Self

import numpy as np
import scipy.sparse as sp

from benchmarks.libraries import Calls, Library

EXPECTED_CALLS = 1_000_000  # what an optimising call is told to plan for

Routine = Callable[..., int]  # it returns a status


def succeed(status: int) -> None:
    if status:
        raise RuntimeError(f"the library returned status {status}")


def address(array: np.ndarray) -> object:
    """A pointer for ctypes, which keeps the array alive."""
    return byref(c_char.from_buffer(array))


class Handle(ABC):
    """Owns one of the library's matrices, which is empty until a routine fills the pointer."""

    def __init__(self, dtype: np.dtype) -> None:
        self.pointer, self.dtype = c_void_p(), dtype

    @classmethod
    def of(cls, source: sp.csr_array) -> Self:
        """A handle on a SciPy matrix's arrays. Only such a handle can be an operand."""
        handle = cls(source.dtype)
        handle.source, handle.one, handle.zero = source, handle.scalar(1), handle.scalar(0)
        succeed(handle.create(source))
        return handle

    @property
    def letter(self) -> str:
        return "s" if self.dtype == np.float32 else "d"

    @property
    def scalar(self) -> type:
        return np.ctypeslib.as_ctypes_type(self.dtype)

    @abstractmethod
    def create(self, source: sp.csr_array) -> int: ...

    @abstractmethod
    def routine(self, name: str) -> Routine:
        """The library's routine for this handle's dtype."""

    @abstractmethod
    def to_scipy(self) -> sp.csr_array: ...

    def bind(self, name: str, out: np.ndarray, *arguments: object) -> Callable[[], np.ndarray]:
        routine = self.routine(name)

        def call(owner: Handle = self) -> np.ndarray:  # the default keeps the handle alive
            succeed(routine(*arguments))
            return out

        return call


class HandleLibrary(Library):
    """Both libraries multiply two handles through routines with the same parameters."""

    handle: type[Handle]
    plain: int  # the code for an operand that is not transposed
    general: object  # the description of a matrix without symmetry
    spmm: Routine
    sp2m: Routine
    stages: tuple[int, ...]  # of `sp2m`; the last writes the values

    def sparse(self, matrix: sp.csr_array) -> Handle:
        return self.handle.of(matrix)

    def export(self, result: np.ndarray | sp.csr_array | Handle) -> np.ndarray | sp.csr_array:
        return result.to_scipy() if isinstance(result, Handle) else result

    def result_of(self, matrix: Handle, mode: int, dense: np.ndarray) -> np.ndarray:
        rows = matrix.source.shape[mode != self.plain]
        return self.kept_result((rows, *dense.shape[1:]), matrix.dtype)

    def spgemm(self, left: Handle, right: Handle) -> Calls:
        def multiply() -> Handle:
            product = self.handle(left.dtype)
            succeed(self.spmm(self.plain, left.pointer, right.pointer, byref(product.pointer)))
            return product

        return {"handle": multiply}

    def spgemm_again(self, left: Handle, right: Handle) -> Calls:
        """Repeats the last stage of a product that the library keeps, so it allocates no result."""
        changing, product = self.sparse(2 * left.source), self.handle(left.dtype)

        def run(stage: int) -> Handle:
            operands = (self.plain, self.general, changing.pointer)
            operands += (self.plain, self.general, right.pointer)
            succeed(self.sp2m(*operands, stage, byref(product.pointer)))
            return product

        for stage in self.stages:
            run(stage)
        changing.source.data[:] = left.source.data  # the check passes only if values are redone
        return {"sp2m, last stage": partial(run, self.stages[-1])}
