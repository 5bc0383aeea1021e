"""The members of `Tensor` that draw random numbers."""

from msparse._core.handles import Dense
from msparse._dense.creation import random, sampling


class RandomMembers(Dense):
    __slots__ = ()

    bernoulli = sampling.bernoulli
    multinomial = sampling.multinomial
    normal_ = random.normal_
    uniform_ = random.uniform_
