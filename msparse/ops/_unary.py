"""MindSpore's functions of each stored value, in pairs for the CSR and COO formats."""

from typing import Protocol, TypeVar

from msparse._core.operands import require_format
from msparse._core.scoping import scoped
from msparse._dense.pointwise.table import Operation
from msparse._sparse.pointwise import mapped
from msparse._tensors.arguments import published
from msparse._tensors.sparse.coo import COOTensor
from msparse._tensors.sparse.csr import CSRTensor

_Format = TypeVar("_Format", CSRTensor, COOTensor)


class _Unary(Protocol[_Format]):
    def __call__(self, x: _Format) -> _Format: ...


def _on(format: type[_Format], name: str, operation: Operation, summary: str) -> _Unary[_Format]:
    def function(x: _Format) -> _Format:
        require_format(format, x=x)
        return mapped(operation, x)

    return scoped(published(function, name, summary))


def pair(
    name: str, operation: Operation, summary: str
) -> tuple[_Unary[CSRTensor], _Unary[COOTensor]]:
    return (
        _on(CSRTensor, f"csr_{name}", operation, summary),
        _on(COOTensor, f"coo_{name}", operation, summary),
    )
