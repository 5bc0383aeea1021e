"""MindSpore's product of two CSR tensors."""

from typing import Any

from msparse._core.scoping import scoped
from msparse._primitives import formats
from msparse._primitives.sparse_products import sparse_times_sparse
from msparse._tensors.csr import CSRTensor


@scoped
def csr_mm(
    a: CSRTensor,
    b: CSRTensor,
    trans_a: bool = False,
    trans_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> CSRTensor:
    """`a @ b`, with either factor first transposed, or else transposed and conjugated."""
    left, right = _factor("a", a, trans_a, adjoint_a), _factor("b", b, trans_b, adjoint_b)
    return sparse_times_sparse(left, right)


def _factor(name: str, matrix: CSRTensor, trans: bool, adjoint: bool) -> Any:
    if not isinstance(matrix, CSRTensor):
        raise TypeError(f"{name} must be a CSRTensor, not {type(matrix).__name__}")
    for kind, flag in (("trans", trans), ("adjoint", adjoint)):
        if not isinstance(flag, bool):
            raise TypeError(f"{kind}_{name} must be a bool, not {flag!r}")
    if trans and adjoint:
        raise ValueError(f"adjoint_{name} transposes already, so trans_{name} must be False")
    return matrix._adjoint() if adjoint else formats.transposed(matrix) if trans else matrix
