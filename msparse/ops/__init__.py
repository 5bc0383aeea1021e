"""MindSpore's functional interface."""

from msparse._dense.creation import ones_like as ones_like
from msparse._dense.creation import zeros_like as zeros_like
from msparse._dense.pointwise import table as _table
from msparse.ops._functions import *
from msparse.ops._functions import pair as _pair

csr_abs, coo_abs = _pair(_table.ABS)
csr_acos, coo_acos = _pair(_table.ACOS)
csr_acosh, coo_acosh = _pair(_table.ACOSH)
csr_asin, coo_asin = _pair(_table.ASIN)
csr_asinh, coo_asinh = _pair(_table.ASINH)
csr_atan, coo_atan = _pair(_table.ATAN)
csr_atanh, coo_atanh = _pair(_table.ATANH)
csr_ceil, coo_ceil = _pair(_table.CEIL)
csr_cos, coo_cos = _pair(_table.COS)
csr_cosh, coo_cosh = _pair(_table.COSH)
csr_exp, coo_exp = _pair(_table.EXP)
csr_expm1, coo_expm1 = _pair(_table.EXPM1)
csr_floor, coo_floor = _pair(_table.FLOOR)
csr_inv, coo_inv = _pair(_table.INV)
csr_isfinite, coo_isfinite = _pair(_table.ISFINITE)
csr_isinf, coo_isinf = _pair(_table.ISINF)
csr_isnan, coo_isnan = _pair(_table.ISNAN)
csr_log, coo_log = _pair(_table.LOG)
csr_log1p, coo_log1p = _pair(_table.LOG1P)
csr_neg, coo_neg = _pair(_table.NEG)
csr_relu, coo_relu = _pair(_table.RELU)
csr_relu6, coo_relu6 = _pair(_table.RELU6)
csr_round, coo_round = _pair(_table.ROUND)
csr_sigmoid, coo_sigmoid = _pair(_table.SIGMOID)
csr_sin, coo_sin = _pair(_table.SIN)
csr_sinh, coo_sinh = _pair(_table.SINH)
csr_softsign, coo_softsign = _pair(_table.SOFTSIGN)
csr_sqrt, coo_sqrt = _pair(_table.SQRT)
csr_square, coo_square = _pair(_table.SQUARE)
csr_tan, coo_tan = _pair(_table.TAN)
csr_tanh, coo_tanh = _pair(_table.TANH)
