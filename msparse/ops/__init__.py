"""MindSpore's functional interface."""

from msparse._dense.creation import ones_like as ones_like
from msparse._dense.creation import zeros_like as zeros_like
from msparse._dense.pointwise import table as _table
from msparse.ops._functions import *
from msparse.ops._products import csr_mm as csr_mm
from msparse.ops._products import csr_mv as csr_mv
from msparse.ops._products import csr_reduce_sum as csr_reduce_sum
from msparse.ops._products import csr_softmax as csr_softmax
from msparse.ops._unary import pair as _pair

csr_abs, coo_abs = _pair("abs", _table.ABS, "absolute value")
csr_acos, coo_acos = _pair("acos", _table.ACOS, "inverse cosine")
csr_acosh, coo_acosh = _pair("acosh", _table.ACOSH, "inverse hyperbolic cosine")
csr_asin, coo_asin = _pair("asin", _table.ASIN, "inverse sine")
csr_asinh, coo_asinh = _pair("asinh", _table.ASINH, "inverse hyperbolic sine")
csr_atan, coo_atan = _pair("atan", _table.ATAN, "inverse tangent")
csr_atanh, coo_atanh = _pair("atanh", _table.ATANH, "inverse hyperbolic tangent")
csr_ceil, coo_ceil = _pair("ceil", _table.CEIL, "ceiling")
csr_cos, coo_cos = _pair("cos", _table.COS, "cosine")
csr_cosh, coo_cosh = _pair("cosh", _table.COSH, "hyperbolic cosine")
csr_exp, coo_exp = _pair("exp", _table.EXP, "exponential")
csr_expm1, coo_expm1 = _pair("expm1", _table.EXPM1, "exp(x) - 1")
csr_floor, coo_floor = _pair("floor", _table.FLOOR, "floor")
csr_inv, coo_inv = _pair("inv", _table.RECIPROCAL, "reciprocal")
csr_isfinite, coo_isfinite = _pair("isfinite", _table.ISFINITE, "finiteness")
csr_isinf, coo_isinf = _pair("isinf", _table.ISINF, "test for infinity")
csr_isnan, coo_isnan = _pair("isnan", _table.ISNAN, "test for NaN")
csr_log, coo_log = _pair("log", _table.LOG, "logarithm")
csr_log1p, coo_log1p = _pair("log1p", _table.LOG1P, "log(1 + x)")
csr_neg, coo_neg = _pair("neg", _table.NEG, "negative")
csr_relu, coo_relu = _pair("relu", _table.RELU, "max(x, 0)")
csr_relu6, coo_relu6 = _pair("relu6", _table.RELU6, "min(max(x, 0), 6)")
csr_round, coo_round = _pair("round", _table.ROUND, "nearest whole number")
csr_sigmoid, coo_sigmoid = _pair("sigmoid", _table.SIGMOID, "1 / (1 + exp(-x))")
csr_sin, coo_sin = _pair("sin", _table.SIN, "sine")
csr_sinh, coo_sinh = _pair("sinh", _table.SINH, "hyperbolic sine")
csr_softsign, coo_softsign = _pair("softsign", _table.SOFTSIGN, "x / (1 + abs(x))")
csr_sqrt, coo_sqrt = _pair("sqrt", _table.SQRT, "square root")
csr_square, coo_square = _pair("square", _table.SQUARE, "square")
csr_tan, coo_tan = _pair("tan", _table.TAN, "tangent")
csr_tanh, coo_tanh = _pair("tanh", _table.TANH, "hyperbolic tangent")
