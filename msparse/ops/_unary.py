"""MindSpore's functions of each stored value, in pairs for the CSR and COO formats."""

from typing import Protocol, TypeVar

from msparse._core.operands import require_format
from msparse._dense.pointwise.table import Operation
from msparse._sparse.pointwise import mapped, published
from msparse._tensors.sparse.coo import COOTensor
from msparse._tensors.sparse.csr import CSRTensor

_Format = TypeVar("_Format", CSRTensor, COOTensor)


class _Unary(Protocol[_Format]):
    def __call__(self, x: _Format) -> _Format: ...


def _on(format: type[_Format], prefix: str, operation: Operation) -> _Unary[_Format]:
    def function(x: _Format) -> _Format:
        require_format(format, x=x)
        return mapped(operation, x)

    return published(function, operation, prefix)


def pair(operation: Operation) -> tuple[_Unary[CSRTensor], _Unary[COOTensor]]:
    return _on(CSRTensor, "csr_", operation), _on(COOTensor, "coo_", operation)
