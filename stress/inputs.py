"""Random inputs in every memory layout. Values are small whole numbers, so results are exact."""

import functools
import math
import random
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

import msparse as ms
from stress.promotion import DTYPES

Shape = tuple[int, ...]
Operand = np.ndarray | ms.Tensor
_Item = TypeVar("_Item")

INDEX_DTYPES = DTYPES["int16"], DTYPES["int32"], DTYPES["int64"]
_EXTENTS = (0, *[1] * 4, *[2] * 5, *[3] * 5, *[4] * 3, 5, 5, 9)
_LAYOUTS = (*["plain"] * 5, "strided", "reversed", "read-only", "big-endian", "Fortran")


class Draw:
    """The randomness of one case, the story of its steps, and the inputs that must not change."""

    def __init__(self, seed: int, dtypes: Sequence[str], device: str) -> None:
        self.random, self.dtypes, self.device = random.Random(seed), dtypes, device
        self.steps: list[str] = []
        self._lines: list[tuple[object, ...]] = []
        self._watched: dict[int, tuple[Operand, bytes]] = {}

    def begin(self, step: str) -> None:
        self.steps.append(step)
        self._lines.append((f"  {step}",))

    def note(self, *details: object) -> None:
        """Add to the story. Formatting waits for a failure, as it costs more than a step does."""
        self._lines.append(("     ", *details))

    def story(self) -> str:
        return "\n".join(" ".join(map(str, line)) for line in self._lines)

    def watch(self, operand: Operand) -> None:
        """From now on, this array or Tensor must stay as it is."""
        self._watched[id(operand)] = operand, on_host(operand).tobytes()

    def check_unchanged(self) -> None:
        for operand, content in self._watched.values():
            if on_host(operand).tobytes() != content:
                raise AssertionError(f"an input or an earlier result has changed to {operand!r}")

    def below(self, limit: int) -> int:
        return int(self.random.random() * limit)

    def one_of(self, items: Sequence[_Item]) -> _Item:
        return items[int(self.random.random() * len(items))]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def extents(self, count: int) -> Shape:
        return tuple([self.one_of(_EXTENTS) for _ in range(count)])

    def dtype(self, usual: np.dtype | None = None) -> np.dtype:
        """Any dtype, but mostly the `usual` one: equal dtypes take the short paths."""
        return DTYPES[self.one_of(self.dtypes)] if usual is None or self.chance(0.3) else usual

    def numbers(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        choices = np.frombuffer(self.random.randbytes(math.prod(shape)), np.uint8)
        return _small_numbers(dtype).take(choices).reshape(shape)

    def given(self, array: np.ndarray, layouts: Sequence[str] = _LAYOUTS) -> Operand:
        """A watched copy of `array` as a caller might pass it: an array or a Tensor, any layout."""
        layout = self.one_of(layouts)
        self.note("given", array.dtype, array.shape, layout)
        operand = _laid_out(array, layout)
        if self.device != "cpu":
            operand = ms.Tensor(operand).to(self.device)
        elif layout != "big-endian" and self.chance(0.5):
            operand = ms.from_numpy(operand)
        self.watch(operand)
        return operand

    def forget(self, operand: Operand) -> None:
        """Stop watching an operand that is meant to change."""
        del self._watched[id(operand)]


def on_host(operand: Operand) -> np.ndarray:
    return operand if type(operand) is np.ndarray else operand.asnumpy()


@functools.cache
def _small_numbers(dtype: np.dtype) -> np.ndarray:
    """A number for each value of a byte: from -3 to 3, as far as `dtype` goes."""
    steps = np.arange(256)
    if dtype.kind in "bu":
        return (steps % 4).astype(dtype)
    return (steps % 7 - 3 + (1j * (steps % 5 - 2) if dtype.kind == "c" else 0)).astype(dtype)


def _laid_out(array: np.ndarray, layout: str) -> np.ndarray:
    if layout == "strided" and array.ndim:
        return array.repeat(2, axis=-1)[..., ::2]
    if layout == "reversed" and array.ndim:
        return array[::-1].copy()[::-1]
    if layout == "big-endian":
        return array.astype(array.dtype.newbyteorder(">"))
    copy = array.copy("F" if layout == "Fortran" else "C")
    if layout == "read-only":
        copy.flags.writeable = False
    return copy
