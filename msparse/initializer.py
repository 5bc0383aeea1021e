"""Ways to fill a new tensor: `Tensor(shape=(2, 2), dtype=ms.float32, init=One())`."""

from msparse._dense.creation.initializers import Constant, Normal, One, Uniform, Zero

__all__ = ["Constant", "Normal", "One", "Uniform", "Zero"]
