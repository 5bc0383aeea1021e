"""The patterns of sparse torch tensors, kept so that their plans serve the next step too.

PyTorch's version counter misses a write to the tensor that the indices were made from, so a kept
pattern is compared with the indices on every use.
"""

import weakref
from typing import Any

from msparse._base.arrays import Array
from msparse._core.backends import working_on
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._exchange.torch_tensors import array_of, flat_values_shape, index_tensors, pattern_of

# By the storage of the indices, which outlives a tensor that is rebuilt from them for each step.
_kept: dict[weakref.ref[Any], Pattern] = {}


def kept_pattern(sparse: Any, what: str) -> Pattern:
    indices = index_tensors(sparse, what)
    # The callback of a WeakKeyDictionary is Python code, which could swallow a Ctrl-C.
    storage = weakref.ref(indices[-1].untyped_storage(), _kept.pop)
    pattern = _kept.get(storage)
    if pattern is None or not _describes(pattern, sparse, [array_of(i, what) for i in indices]):
        pattern = _kept[storage] = pattern_of(sparse, what)
    return pattern


def _describes(pattern: Pattern, sparse: Any, indices: list[Array]) -> bool:
    shapes = pattern.shape, (pattern.nnz, *pattern.entry_shape)
    if shapes != (sparse.shape, flat_values_shape(sparse)):
        return False
    if isinstance(pattern, CSRPattern) == sparse.is_sparse:
        return False
    with working_on(pattern.device):
        if isinstance(pattern, CSRPattern):
            known = [pattern.public_indptr, pattern.csr.indices]
            found = [each.reshape(-1) for each in indices]
        else:
            known, found = list(pattern.coordinates()), list(indices[0])
        return len(known) == len(found) and all(map(pattern.kernels.xp.array_equal, known, found))
