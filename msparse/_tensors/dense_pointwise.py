"""The members of `Tensor` for pointwise operations and operators."""

from msparse._core.handles import Dense


class PointwiseMembers(Dense):
    __slots__ = ()
