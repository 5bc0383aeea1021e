"""The members of the sparse tensors for Paddle's names."""

from msparse._core.handles import Sparse


class SpellingMembers(Sparse):
    __slots__ = ()
