"""Refusing a sparse product that cannot fit in memory, before all of its entries are counted."""

import math
from collections.abc import Callable

import numpy as np

from msparse._base.arrays import Array
from msparse._base.memory import require_memory

_SAMPLE_SIZES = (128, 512, 2048, 8192)


def require_entries(count: int, entry_bytes: int, room: int | None = None) -> None:
    """Raise MemoryError if a product that has been counted is larger than `room`."""
    require_memory(count * entry_bytes, f"a product with {count:,} stored entries", room)


def require_product_room(
    most: Array, count_rows: Callable[[Array], Array], entry_bytes: int, room: int
) -> None:
    """Raise MemoryError if a sample of the rows shows that the product is larger than `room`.

    `most` bounds the entries of each row, and `count_rows` counts those of the rows it is given.
    All three arrays are on the host.
    """
    running_total, random = np.cumsum(most, dtype=np.float64), np.random.default_rng(0)
    ceiling = running_total[-1] * entry_bytes
    if ceiling <= room:
        return
    for size in _SAMPLE_SIZES:
        # Drawn in proportion to their bounds, so that no few rows can hide much of the product.
        drawn = running_total.searchsorted(random.random(size) * running_total[-1], "right")
        rows, repeats = np.unique(drawn, return_inverse=True)
        fullness = (count_rows(rows) / most[rows])[repeats]
        estimate, error = ceiling * fullness.mean(), ceiling * fullness.std() / math.sqrt(size)
        unseen = estimate * 16 / size  # for emptier rows that are too rare to have been drawn
        if estimate + 3 * error <= room or estimate - 6 * error - unseen > room:
            break
    entries = int(estimate / entry_bytes)
    require_memory(entries * entry_bytes, f"a product with about {entries:,} stored entries", room)
