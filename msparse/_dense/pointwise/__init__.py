"""Operations that treat each element on its own."""

from msparse._dense.pointwise.arithmetic import (
    add,
    addcdiv,
    addcmul,
    div,
    floor_divide,
    fmod,
    mul,
    pow,
    remainder,
    sub,
)
from msparse._dense.pointwise.comparison import allclose, eq, equal, ge, gt, isnan, le, lt, ne
from msparse._dense.pointwise.selection import clamp, maximum, minimum, where
from msparse._dense.pointwise.unary import (
    abs,
    ceil,
    cos,
    exp,
    floor,
    log,
    log1p,
    log2,
    log10,
    logsigmoid,
    neg,
    relu,
    round,
    sigmoid,
    sin,
    softplus,
    sqrt,
    square,
    tan,
    tanh,
)
