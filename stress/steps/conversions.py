"""Changes of format, dtype and values."""

import copy
import pickle

import numpy as np

import msparse as ms
from msparse import sparse
from stress.inputs import INDEX_DTYPES, Draw
from stress.mirror import (
    COO,
    CSR,
    Mirror,
    check_dense,
    check_equal,
    check_sparse,
    holding_given,
    require,
    whole_blocks,
)
from stress.steps.registry import has_rows, step


def _check_same(draw: Draw, result: object, a: Mirror, format: type, **options: bool) -> Mirror:
    return check_sparse(draw, result, a.dense, a.stored, format, **options)


@step(has_rows, weight=2)
def to_csr(draw: Draw, a: Mirror) -> Mirror:
    if draw.chance(0.3):
        return _check_same(draw, a.tensor.to_sparse_csr(), a, CSR)
    return _check_same(draw, a.tensor.to_csr(), a, CSR, is_canonical=False)


@step(weight=2)
def to_coo(draw: Draw, a: Mirror) -> Mirror:
    return _check_same(draw, a.tensor.to_coo(), a, COO, is_canonical=False)


@step()
def to_sparse_coo(draw: Draw, a: Mirror) -> Mirror:
    count = draw.below(a.dense.ndim) + 1
    draw.note("sparse axes:", count)
    result = a.tensor.to_sparse_coo(count)
    require(result.sparse_dim() == count, "the number of sparse axes is wrong")
    return check_sparse(draw, result, a.dense, whole_blocks(a.stored, count), COO)


@step(weight=2)
def to_dense(draw: Draw, a: Mirror) -> None:
    check_dense(a.tensor.to_dense(), a.dense)


@step()
def from_dense(draw: Draw, a: Mirror) -> Mirror:
    dense = ms.as_tensor(draw.given(a.dense))
    format = CSR if has_rows(a) and draw.chance(0.5) else COO
    result = dense.to_csr() if format is CSR else dense.to_coo()
    return check_sparse(draw, result, a.dense, a.dense != 0, format)


@step(lambda a: a.sparse_ndim == a.dense.ndim == 2 and a.dtype != np.float16)
def to_scipy(draw: Draw, a: Mirror) -> None:
    check_equal(a.tensor.to_scipy().toarray(), a.dense)


@step(weight=2)
def coalesce(draw: Draw, a: Mirror) -> Mirror:
    return _check_same(draw, a.tensor.coalesce(), a, a.format)


@step()
def eliminate_zeros(draw: Draw, a: Mirror) -> Mirror:
    stored = whole_blocks(a.dense != 0, a.sparse_ndim)
    return check_sparse(draw, a.tensor.eliminate_zeros(), a.dense, stored, a.format)


@step(has_rows, weight=2)
def optimize(draw: Draw, a: Mirror) -> Mirror:
    return _check_same(draw, a.tensor.optimize(), a, CSR)._replace(is_writable=False)


@step(weight=2)
def cast(draw: Draw, a: Mirror) -> Mirror | None:
    dtype = draw.dtype()
    if a.dtype.kind == "c" and dtype.kind not in "bc":
        dtype = a.dtype
    if a.dtype.kind == "f" and dtype.kind == "u" and (a.dense < 0).any():  # undefined in C
        dtype = np.dtype(f"i{dtype.itemsize}")
    index_dtype = draw.one_of((None, None, None, *INDEX_DTYPES))
    draw.note(dtype, "with indices", index_dtype)
    if index_dtype is None:
        result = a.tensor.astype(dtype)
    else:
        result = sparse.cast(a.tensor, index_dtype, dtype)
        require(result.indices.dtype == index_dtype, "the index dtype is wrong")
    return check_sparse(draw, result, a.dense.astype(dtype), a.stored, a.format)


@step()
def pickled(draw: Draw, a: Mirror) -> Mirror:
    result = pickle.loads(pickle.dumps(a.tensor)) if draw.chance(0.7) else copy.deepcopy(a.tensor)
    mirror = _check_same(draw, result, a, a.format, is_canonical=False)
    return mirror._replace(is_writable=a.is_writable)


@step(weight=2)
def with_values(draw: Draw, a: Mirror) -> Mirror:
    values = draw.numbers(a.values_shape, draw.dtype(a.dtype))
    given = draw.given(values)
    mirror = a.holding(values)._replace(tensor=a.tensor.with_values(given))
    return holding_given(draw, mirror, given)


@step(lambda a: a.is_writable, weight=2)
def write_values(draw: Draw, a: Mirror) -> Mirror:
    """Only this tensor may see the write: all those before it are still watched."""
    values, target = draw.numbers(a.values_shape, a.dtype), a.tensor.values
    draw.check_unchanged()
    if draw.device == "cpu" and draw.chance(0.5):
        draw.note("written through NumPy")
        target.asnumpy()[...] = values
    else:
        target[...] = draw.given(values)
    draw.watch(target)
    return a.holding(values)
