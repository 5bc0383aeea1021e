"""Subclasses that replace the three methods through which SciPy sends every product."""

from typing import Any

from msparse._base.imports import scipy
from msparse._io.scipy_npz import check_compressed
from msparse.interop.scipy import _products

_sparse = scipy.sparse


class _Accelerated:
    # SciPy makes transposes and conversions through these, so they stay in the family.
    _csr_container = property(lambda self: _class_for(self, "csr"))
    _csc_container = property(lambda self: _class_for(self, "csc"))

    def _matmul_vector(self: Any, other: Any) -> Any:
        product = _products.times_dense(self, other)
        return super()._matmul_vector(other) if product is None else product

    def _matmul_multivector(self: Any, other: Any) -> Any:
        product = _products.times_dense(self, other)
        return super()._matmul_multivector(other) if product is None else product

    def _matmul_sparse(self: Any, other: Any) -> Any:
        product = _products.times_sparse(self, other)
        return super()._matmul_sparse(other) if product is None else product

    # Python asks these first if the left operand is of this class's plain base.
    def __rmatmul__(self: Any, other: Any) -> Any:
        return _in_family(other) @ self if _sparse.issparse(other) else super().__rmatmul__(other)

    def __radd__(self: Any, other: Any) -> Any:
        return _in_family(other) + self if _sparse.issparse(other) else super().__radd__(other)

    def __rsub__(self: Any, other: Any) -> Any:
        return _in_family(other) - self if _sparse.issparse(other) else super().__rsub__(other)


class _AcceleratedMatrix(_Accelerated):
    def __rmul__(self: Any, other: Any) -> Any:
        return other @ self if _sparse.isspmatrix(other) else super().__rmul__(other)


class csr_array(_Accelerated, _sparse.csr_array):
    """`scipy.sparse.csr_array`, with faster products."""


class csc_array(_Accelerated, _sparse.csc_array):
    """`scipy.sparse.csc_array`, with faster products."""


class csr_matrix(_AcceleratedMatrix, _sparse.csr_matrix):
    """`scipy.sparse.csr_matrix`, with faster products."""


class csc_matrix(_AcceleratedMatrix, _sparse.csc_matrix):
    """`scipy.sparse.csc_matrix`, with faster products."""


def accelerate(matrix: Any) -> Any:
    """The same SciPy matrix, in the subclass whose products run on msparse's kernels.

    Args:
        matrix: A SciPy sparse array or matrix. CSR and CSC share their arrays with the result, and
            other formats are converted to CSR.

    Examples:
        >>> import msparse as ms
        >>> import scipy.sparse
        >>> X = ms.interop.scipy.accelerate(scipy.sparse.csr_array([[1.0, 0.0], [2.0, 3.0]]))
        >>> scipy.sparse.issparse(X), X.T @ [1.0, 10.0]
        (True, array([21., 30.]))
    """
    if not _sparse.issparse(matrix):
        advice = ": call its to_scipy() first" if hasattr(matrix, "to_scipy") else ""
        raise TypeError(
            f"accelerate takes a SciPy sparse array, not {type(matrix).__name__}{advice}"
        )
    result = _in_family(matrix)
    if result.ndim == 2:
        check_compressed(result)
    return result


def _in_family(matrix: Any) -> Any:
    return _class_for(matrix, matrix.format)(matrix)


def _class_for(like: Any, format: str) -> type:
    if isinstance(like, _sparse.sparray):
        return csc_array if format == "csc" else csr_array
    return csc_matrix if format == "csc" else csr_matrix


for _public in accelerate, csr_array, csc_array, csr_matrix, csc_matrix:
    _public.__module__ = __package__  # the path that pickles name
