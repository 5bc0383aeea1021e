"""MindSpore's functions of each stored value, in pairs for the CSR and COO formats."""

from typing import Any, Protocol, TypeVar

from msparse._core.operands import require_format
from msparse._core.scoping import scoped
from msparse._dense.pointwise import sparse_table, table
from msparse._dense.pointwise.operation import Operation
from msparse._sparse.pointwise import mapped
from msparse._tensors.arguments import published
from msparse._tensors.sparse.coo import COOTensor
from msparse._tensors.sparse.csr import CSRTensor

_Format = TypeVar("_Format", CSRTensor, COOTensor)


class _Unary(Protocol[_Format]):
    def __call__(self, x: _Format) -> _Format: ...


def _on(format: type[_Format], name: str, operation: Operation, summary: str) -> _Unary[_Format]:
    def function(x: Any) -> Any:
        require_format(format, x=x)
        return mapped(operation, x)

    return scoped(published(function, name, summary))


def _pair(
    name: str, operation: Operation, summary: str
) -> tuple[_Unary[CSRTensor], _Unary[COOTensor]]:
    return (
        _on(CSRTensor, f"csr_{name}", operation, summary),
        _on(COOTensor, f"coo_{name}", operation, summary),
    )


csr_abs, coo_abs = _pair("abs", table.ABS, "absolute value")
csr_acos, coo_acos = _pair("acos", sparse_table.ACOS, "inverse cosine")
csr_acosh, coo_acosh = _pair("acosh", sparse_table.ACOSH, "inverse hyperbolic cosine")
csr_asin, coo_asin = _pair("asin", sparse_table.ASIN, "inverse sine")
csr_asinh, coo_asinh = _pair("asinh", sparse_table.ASINH, "inverse hyperbolic sine")
csr_atan, coo_atan = _pair("atan", sparse_table.ATAN, "inverse tangent")
csr_atanh, coo_atanh = _pair("atanh", sparse_table.ATANH, "inverse hyperbolic tangent")
csr_ceil, coo_ceil = _pair("ceil", table.CEIL, "ceiling")
csr_cos, coo_cos = _pair("cos", table.COS, "cosine")
csr_cosh, coo_cosh = _pair("cosh", sparse_table.COSH, "hyperbolic cosine")
csr_exp, coo_exp = _pair("exp", table.EXP, "exponential")
csr_expm1, coo_expm1 = _pair("expm1", sparse_table.EXPM1, "exp(x) - 1")
csr_floor, coo_floor = _pair("floor", table.FLOOR, "floor")
csr_inv, coo_inv = _pair("inv", sparse_table.RECIPROCAL, "reciprocal")
csr_isfinite, coo_isfinite = _pair("isfinite", sparse_table.ISFINITE, "finiteness")
csr_isinf, coo_isinf = _pair("isinf", sparse_table.ISINF, "test for infinity")
csr_isnan, coo_isnan = _pair("isnan", table.ISNAN, "test for NaN")
csr_log, coo_log = _pair("log", table.LOG, "logarithm")
csr_log1p, coo_log1p = _pair("log1p", table.LOG1P, "log(1 + x)")
csr_neg, coo_neg = _pair("neg", table.NEG, "negative")
csr_relu, coo_relu = _pair("relu", table.RELU, "max(x, 0)")
csr_relu6, coo_relu6 = _pair("relu6", sparse_table.RELU6, "min(max(x, 0), 6)")
csr_round, coo_round = _pair("round", table.ROUND, "nearest whole number")
csr_sigmoid, coo_sigmoid = _pair("sigmoid", table.SIGMOID, "1 / (1 + exp(-x))")
csr_sin, coo_sin = _pair("sin", table.SIN, "sine")
csr_sinh, coo_sinh = _pair("sinh", sparse_table.SINH, "hyperbolic sine")
csr_softsign, coo_softsign = _pair("softsign", sparse_table.SOFTSIGN, "x / (1 + abs(x))")
csr_sqrt, coo_sqrt = _pair("sqrt", table.SQRT, "square root")
csr_square, coo_square = _pair("square", table.SQUARE, "square")
csr_tan, coo_tan = _pair("tan", table.TAN, "tangent")
csr_tanh, coo_tanh = _pair("tanh", table.TANH, "hyperbolic tangent")
