"""Random tensors whose elements all have one distribution."""

from typing import Any, Unpack

from msparse._base import dtypes
from msparse._base.shapes import as_integer
from msparse._core.autograd.views import note_write, overwrite, prepare_write
from msparse._core.backends import device_of
from msparse._core.handles import Tensor, wrap
from msparse._core.scoping import scoped
from msparse._dense.creation import draws
from msparse._dense.creation.arguments import as_finite, as_size
from msparse._dense.creation.generator import Generator
from msparse._dense.creation.options import LikeOptions, Options, create, create_like


def rand(
    *extents: Any, size: Any = None, generator: Generator | None = None, **options: Unpack[Options]
) -> "Tensor":
    """Uniform numbers that are at least 0 and below 1: `rand(2, 3)` or `rand((2, 3))`."""
    return create((draws.uniform, generator), as_size(extents, size), **options)


def randn(
    *extents: Any, size: Any = None, generator: Generator | None = None, **options: Unpack[Options]
) -> "Tensor":
    """Normal numbers with mean 0 and variance 1: `randn(2, 3)` or `randn((2, 3))`."""
    return create((draws.normal, generator), as_size(extents, size), **options)


def rand_like(
    input: Any, *, generator: Generator | None = None, **options: Unpack[LikeOptions]
) -> "Tensor":
    """`rand` with the shape and, by default, the dtype and device of `input`."""
    return create_like((draws.uniform, generator), input, options)


def randn_like(
    input: Any, *, generator: Generator | None = None, **options: Unpack[LikeOptions]
) -> "Tensor":
    """`randn` with the shape and, by default, the dtype and device of `input`."""
    return create_like((draws.normal, generator), input, options)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> "Tensor":
    """Uniform integers from `low` and below `high`. `randint(high, size)` starts at 0."""
    if size is None and isinstance(high, (tuple, list)):
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if size is None:
        raise TypeError("randint needs a size, such as (3,)")
    low, high = as_integer(low, "low"), as_integer(high, "high")
    if low >= high:
        raise ValueError(f"low must be below high, but they are {low} and {high}")
    recipe = draws.integers, generator, low, high
    return create(recipe, as_size((size,)), dtypes.int64, **options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> "Tensor":
    """The integers from 0 to `n - 1`, in a random order."""
    shape = as_size((as_integer(n, "n"),))
    return create((draws.permutation, generator), shape, dtypes.int64, **options)


@scoped
def uniform_(
    self: Any, from_: float = 0, to: float = 1, *, generator: Generator | None = None
) -> "Tensor":
    """Fill this tensor with uniform numbers that are at least `from_` and below `to`."""
    return _refill(self, draws.uniform, generator, as_finite(from_, "from_"), as_finite(to, "to"))


@scoped
def normal_(
    self: Any, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> "Tensor":
    """Fill this tensor with normal numbers."""
    return _refill(self, draws.normal, generator, as_finite(mean, "mean"), as_finite(std, "std"))


def _refill(target: "Tensor", draw: Any, *arguments: Any) -> "Tensor":
    is_recorded, array = prepare_write(target), target._array
    drawn = draw(array.shape, array.dtype, device_of(array), *arguments)
    if is_recorded:
        overwrite(target, wrap(drawn))
    else:
        array[...] = drawn
        note_write(target)
    return target
