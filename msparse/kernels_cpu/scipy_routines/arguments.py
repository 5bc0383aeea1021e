"""The kinds of array that SciPy's routines take. A twin gets them flat and contiguous.

Within a call all indices have one dtype, and so have all values.
"""

from typing import Annotated, NamedTuple

from msparse._base.arrays import Array


class UnsuitableError(Exception):
    """A twin leaves this call to SciPy, for the reason in the message."""


class Kind(NamedTuple):
    holds_indices: bool
    is_written: bool


Indices = Annotated[Array, Kind(holds_indices=True, is_written=False)]
Values = Annotated[Array, Kind(holds_indices=False, is_written=False)]
OutIndices = Annotated[Array, Kind(holds_indices=True, is_written=True)]
OutValues = Annotated[Array, Kind(holds_indices=False, is_written=True)]
