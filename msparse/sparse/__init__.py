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

abs = _unary(_table.ABS)
asin = _unary(_table.ASIN)
asinh = _unary(_table.ASINH)
atan = _unary(_table.ATAN)
atanh = _unary(_table.ATANH)
deg2rad = _unary(_table.DEG2RAD)
expm1 = _unary(_table.EXPM1)
isnan = _unary(_table.ISNAN)
log1p = _unary(_table.LOG1P)
neg = _unary(_table.NEG)
rad2deg = _unary(_table.RAD2DEG)
sin = _unary(_table.SIN)
sinh = _unary(_table.SINH)
sqrt = _unary(_table.SQRT)
square = _unary(_table.SQUARE)
tan = _unary(_table.TAN)
tanh = _unary(_table.TANH)
