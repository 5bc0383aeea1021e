"""The members of the sparse tensors for indexing and statistics."""

from msparse._core.handles import Sparse


class IndexingMembers(Sparse):
    __slots__ = ()
