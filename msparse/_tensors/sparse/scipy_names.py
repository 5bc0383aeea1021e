"""What a sparse tensor says to code that takes it for a SciPy matrix."""

from typing import TYPE_CHECKING, Any

from msparse._core.handles import Sparse

FOR_SCIPY_CODE = (
    "pass A.to_scipy(), and call msparse.interop.scipy.accelerate() to keep msparse's speed"
)
_SPELLINGS = {
    "A.values": "data",
    "A.to_coo().indices": "row col coords",
    "A.to_dense().asnumpy()": "toarray todense A",
    "A.to_csr()": "tocsr",
    "A.to_coo()": "tocoo",
    "A.to_scipy().{name}()": "tocsc tobsr todia todok tolil",
    "A.to_csr() or A.to_coo()": "asformat",
    "A.is_sparse_csr() or A.is_sparse_coo()": "format getformat",
    "A @ x": "dot",
    "A.T": "transpose",
    "A.nnz()": "getnnz",
    "A[i : i + 1]": "getrow",
    "A[:, j : j + 1]": "getcol",
    "A = A.coalesce()": "sum_duplicates sort_indices sorted_indices",
    "A.is_coalesced()": "has_canonical_format has_sorted_indices",
    "A.conj()": "conjugate",
    "A = A.with_diagonal(d)": "setdiag",
    "A**p": "power",
    "msparse.sparse.reshape(A, shape)": "reshape",
    "msparse.sparse.{name}(A)": "sqrt log1p expm1 sin sinh tan tanh deg2rad rad2deg",
}
_OURS = {
    name: ours.format(name=name) for ours, names in _SPELLINGS.items() for name in names.split()
}


class SciPyNameMembers(Sparse):
    __slots__ = ()

    if not TYPE_CHECKING:  # or mypy would accept any name

        def __getattr__(self, name: str) -> Any:
            if name not in _OURS:
                return object.__getattribute__(self, name)  # for Python's own error
            raise AttributeError(
                f"a {type(self).__name__} has no {name!r}, which is SciPy's name: write "
                f"{_OURS[name]}. To code that needs a SciPy matrix, {FOR_SCIPY_CODE}"
            )
