"""Paddle's sparse functions, and SciPy's ways to build a sparse matrix.

SciPy's are `eye`, `diags`, `random`, `vstack`, `hstack`, `block_diag`, `block_array`, `kron`,
`tril` and `triu`. But for `from_edge_index` and `topk_matmul`, the rest have Paddle's names and
arguments, and ignore `name`. Activations and `softmax` are in `sparse.nn.functional`.
"""

from msparse.sparse import nn
from msparse.sparse._arithmetic import add, divide, is_same_shape, mask_as, multiply, subtract
from msparse.sparse._building import block_diag, diags, eye, hstack, random, vstack
from msparse.sparse._conversions import cast, coalesce
from msparse.sparse._creation import sparse_coo_tensor, sparse_csr_tensor
from msparse.sparse._products import addmm, masked_matmul, matmul, mv, topk_matmul
from msparse.sparse._shapes import reshape, slice, sum, transpose
from msparse.sparse._structure import block_array, from_edge_index, kron, tril, triu
from msparse.sparse._unary import (
    abs,
    asin,
    asinh,
    atan,
    atanh,
    deg2rad,
    expm1,
    isnan,
    log1p,
    neg,
    pow,
    rad2deg,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
)

__all__ = [
    "abs",
    "add",
    "addmm",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "block_array",
    "block_diag",
    "cast",
    "coalesce",
    "deg2rad",
    "diags",
    "divide",
    "expm1",
    "eye",
    "from_edge_index",
    "hstack",
    "is_same_shape",
    "isnan",
    "kron",
    "log1p",
    "mask_as",
    "masked_matmul",
    "matmul",
    "multiply",
    "mv",
    "neg",
    "nn",
    "pow",
    "rad2deg",
    "random",
    "reshape",
    "sin",
    "sinh",
    "slice",
    "sparse_coo_tensor",
    "sparse_csr_tensor",
    "sqrt",
    "square",
    "subtract",
    "sum",
    "tan",
    "tanh",
    "topk_matmul",
    "transpose",
    "tril",
    "triu",
    "vstack",
]
