"""The members of `Tensor` that draw random numbers."""

from msparse._core.handles import Dense


class RandomMembers(Dense):
    __slots__ = ()
