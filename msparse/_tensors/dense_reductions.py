"""The members of `Tensor` for reductions, sorting and products."""

from msparse._core.handles import Dense


class ReductionMembers(Dense):
    __slots__ = ()
