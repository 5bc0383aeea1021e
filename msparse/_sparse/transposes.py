"""`A.T`, which is often written inside a loop, as in `A.T @ u`.

Permuting the values takes longer than that product. So from its third transposition a pattern
remembers the last values and their permutation, and a comparison shows whether they still hold.
Each result is still a copy, but it is made only if something other than a product asks for it.
"""

from typing import NamedTuple

from msparse._base.arrays import Array
from msparse._base.devices import CPU
from msparse._core.autograd.graph import is_recording
from msparse._core.handles import Sparse, SparseTensor, copy_on_demand, wrap, wrap_sparse
from msparse._core.patterns import rearrange
from msparse._core.patterns.pattern import Pattern
from msparse._sparse import formats

_LEAST_BYTES, _MOST_BYTES = 1 << 16, 1 << 29
_RESTS = 16  # transpositions for which nothing is remembered, once remembering has been in vain


class _Permuted(NamedTuple):
    source: Array
    moved: Array


class _Memo:
    """A pattern's last values. Both arrays are its own, and never change."""

    def __init__(self, _: Pattern) -> None:
        self._known: _Permuted | None = None
        self._rests = 0

    def moved(self, pattern: Pattern, values: Array, order: Array) -> Array | None:
        """`values[order]`, or None while the values change too often."""
        kernels, known = pattern.kernels, self._known
        if known and known.source.dtype == values.dtype and kernels.same_bits(known.source, values):
            self._rests = 0
            return known.moved
        self._known = None
        if self._rests > 0:
            self._rests -= 1
            return None
        source = kernels.cast(values, values.dtype)
        moved = kernels.gather(source, order)
        self._known, self._rests = _Permuted(source, moved), _RESTS
        return moved


def transposed_copy(sparse: Sparse) -> SparseTensor:
    """The coalesced transpose, with values of its own."""
    pattern, values = sparse._pattern, sparse._values._array
    if (
        pattern.device is CPU  # a GPU would have to be waited for
        and _LEAST_BYTES <= values.nbytes <= _MOST_BYTES
        and pattern.plain_matrix
        and not is_recording(sparse._values)
        and (memo := pattern.plan_once_reused(_Memo))
    ):
        swapped, order, _ = rearrange.transposition(pattern)
        if (moved := memo.moved(pattern, values, order)) is not None:
            return copy_on_demand(wrap_sparse(swapped, wrap(moved)))
    return formats.snapshot(formats.transposed(sparse), sparse)
