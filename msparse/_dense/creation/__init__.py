"""New dense tensors, random ones included."""

from msparse._dense.creation.conversion import as_tensor, from_numpy, tensor
from msparse._dense.creation.defaults import (
    get_default_dtype,
    set_default_dtype,
    set_default_tensor_type,
)
from msparse._dense.creation.filled import (
    empty,
    empty_like,
    eye,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from msparse._dense.creation.generator import Generator, manual_seed
from msparse._dense.creation.random import rand, rand_like, randint, randn, randn_like, randperm
from msparse._dense.creation.ranges import arange, linspace, logspace
from msparse._dense.creation.sampling import bernoulli, multinomial, normal, poisson
from msparse._dense.creation.tokens import (
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    channels_last,
    contiguous_format,
    preserve_format,
    strided,
)
