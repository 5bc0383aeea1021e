"""Paddle's sparse functions, and SciPy's ways to build a sparse matrix.

SciPy's are `eye`, `diags`, `random`, `vstack`, `hstack`, `block_diag`, `block_array`, `kron`,
`tril` and `triu`. `from_edge_index` and `topk_matmul` are msparse's own. The rest have Paddle's
names and arguments, and ignore `name`. Activations and `softmax` are in `sparse.nn.functional`.
"""

from msparse._dense.pointwise import table as _table
from msparse.sparse import nn as nn
from msparse.sparse._building import *
from msparse.sparse._paddle import *
from msparse.sparse._paddle import unary as _unary
from msparse.sparse._products import addmm as addmm
from msparse.sparse._products import masked_matmul as masked_matmul
from msparse.sparse._products import matmul as matmul
from msparse.sparse._products import mv as mv
from msparse.sparse._products import topk_matmul as topk_matmul

abs = _unary(_table.ABS, "absolute value")
asin = _unary(_table.ASIN, "inverse sine")
asinh = _unary(_table.ASINH, "inverse hyperbolic sine")
atan = _unary(_table.ATAN, "inverse tangent")
atanh = _unary(_table.ATANH, "inverse hyperbolic tangent")
deg2rad = _unary(_table.DEG2RAD, "degrees in radians")
expm1 = _unary(_table.EXPM1, "exp(x) - 1")
isnan = _unary(_table.ISNAN, "test for NaN")
log1p = _unary(_table.LOG1P, "log(1 + x)")
neg = _unary(_table.NEG, "negative")
rad2deg = _unary(_table.RAD2DEG, "radians in degrees")
sin = _unary(_table.SIN, "sine")
sinh = _unary(_table.SINH, "hyperbolic sine")
sqrt = _unary(_table.SQRT, "square root")
square = _unary(_table.SQUARE, "square")
tan = _unary(_table.TAN, "tangent")
tanh = _unary(_table.TANH, "hyperbolic tangent")
