"""The arguments of a grouped GEMM that have an item for each group."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from msparse._base.arrays import Array, first_true
from msparse._base.shapes import as_integer

_LARGEST = 2**62


class Layout(NamedTuple):
    """How one operand lies in its buffers, with an item in each field for each group."""

    rows: Array
    columns: Array
    leading: Array

    @property
    def needed(self) -> Array:
        """The elements up to the last one used, as floats, which cannot overflow."""
        return np.where(
            self.rows * 1.0 * self.columns, (self.columns - 1.0) * self.leading + self.rows, 0
        )


class Groups(NamedTuple):
    transposes_a: Array
    transposes_b: Array
    m: Array
    n: Array
    k: Array
    alpha: Array
    beta: Array
    sizes: Array
    layouts: dict[str, Layout]


def checked_groups(
    transa: Any,
    transb: Any,
    m: Any,
    n: Any,
    k: Any,
    alpha: Any,
    lda: Any,
    ldb: Any,
    beta: Any,
    ldc: Any,
    group_size: Any,
) -> Groups:
    sizes = _counts(group_size, "group_size", None)
    count = len(sizes)
    is_a, is_b = _transposes(transa, "transa", count), _transposes(transb, "transb", count)
    m, n, k = _counts(m, "m", count), _counts(n, "n", count), _counts(k, "k", count)
    layouts = {
        "a": Layout(np.where(is_a, k, m), np.where(is_a, m, k), _counts(lda, "lda", count)),
        "b": Layout(np.where(is_b, n, k), np.where(is_b, k, n), _counts(ldb, "ldb", count)),
        "c": Layout(m, n, _counts(ldc, "ldc", count)),
    }
    for name, (rows, _, leading) in layouts.items():
        if (group := first_true(leading < np.maximum(rows, 1))) is not None:
            raise ValueError(
                f"group {group}: ld{name} is {leading[group]}, but must be at least "
                f"{max(rows[group], 1)}, since {name} is stored with {rows[group]} rows"
            )
    scales = _scales(alpha, "alpha", count), _scales(beta, "beta", count)
    return Groups(is_a, is_b, m, n, k, *scales, sizes, layouts)


def as_list(items: Any, name: str) -> list[Any]:
    try:
        return list(items)
    except TypeError:
        raise TypeError(f"{name} must be a list, not {type(items).__name__}") from None


def _per_group(items: Any, name: str, count: int | None) -> list[Any]:
    listed = as_list(items.tolist() if hasattr(items, "tolist") else items, name)
    if count is not None and len(listed) != count:
        raise ValueError(f"{name} has {len(listed)} items, but group_size has {count} groups")
    return listed


def _counts(items: Any, name: str, count: int | None) -> Array:
    listed = _per_group(items, name, count)
    if set(map(type, listed)) - {int}:
        listed = [as_integer(item, f"group {group}: {name}") for group, item in enumerate(listed)]
    if listed and not 0 <= min(listed) <= max(listed) <= _LARGEST:
        group = next(group for group, item in enumerate(listed) if not 0 <= item <= _LARGEST)
        raise ValueError(f"group {group}: {name} is {listed[group]}, but must be from 0 to 2**62")
    return np.array(listed, np.int64)


def _transposes(items: Any, name: str, count: int) -> Array:
    listed = _per_group(items, name, count)
    for group, item in enumerate(listed):
        if not (isinstance(item, str) and item in ("N", "T")):
            error = ValueError if isinstance(item, str) else TypeError
            raise error(f"group {group}: {name} must be 'N' or 'T', not {item!r}")
    return np.array([item == "T" for item in listed], bool)


def _scales(items: Any, name: str, count: int) -> Array:
    listed = _per_group(items, name, count)
    for group, item in enumerate(listed):
        if type(item) is not float and not isinstance(item, numbers.Real):
            raise TypeError(f"group {group}: {name} must be a real number, not {item!r}")
        if type(item) is int and item.bit_length() > 1023:
            raise ValueError(f"group {group}: {name} is too large for a float")
    return np.array(listed, np.float64)
