"""The elementwise product that stores only where both operands do."""

from msparse._base import dtypes
from msparse._base.shapes import broadcasts_to
from msparse._core.backends import require_device
from msparse._core.handles import Sparse, Tensor, wrap, wrap_like
from msparse._core.patterns import rearrange
from msparse._dense import pointwise as dense
from msparse._sparse import arithmetic, formats
from msparse._sparse.indexing.elements import elements_at
from msparse._sparse.kronecker import kronecker
from msparse._sparse.union import merged_by_row, union


def multiply(left: Sparse, right: Sparse) -> Sparse:
    """The product, in the left format. Either may broadcast, and a row may meet a column."""
    require_device(right._values._array, left._pattern.device, "the right operand")
    first, second = left._pattern.shape, right._pattern.shape
    if first == second:
        return _of_one_shape(*arithmetic.aligned(left, right, "multiply"))
    if broadcasts_to(second, first):
        return _scaled(left, right)
    if broadcasts_to(first, second):
        return formats.csr_or_coo(_scaled(right, left), type(left._pattern))
    if len(first) == len(second) == 2 and 1 in (first[0], second[0]) and 1 in (first[1], second[1]):
        return kronecker(left, right, None)
    raise ValueError(f"cannot multiply sparse tensors of shapes {first} and {second}")


def _of_one_shape(left: Sparse, right: Sparse) -> Sparse:
    if left._pattern is not right._pattern and (plain := arithmetic.plain_values(left, right)):
        operands = left._pattern, plain[0], right._pattern, plain[1]
        pattern, products = merged_by_row(left._pattern.kernels.intersect, *operands)
        return wrap_like(left, wrap(products), pattern)
    both = union(left._pattern, right._pattern)
    pattern, shared, _ = rearrange.filtering(both.pattern, both.in_left & both.in_right)
    if shared is None:
        return wrap_like(left, dense.mul(left._values, right._values), pattern)
    return wrap_like(left, arithmetic.shared_products(left, right, both, shared), pattern)


def _scaled(whole: Sparse, factors: Sparse) -> Sparse:
    """The product with `factors`, which broadcast to the shape of `whole`."""
    whole, factors = (formats.without_dense_axes(formats.coalesced(it)) for it in (whole, factors))
    kernels, shape = whole._pattern.kernels, factors._pattern.shape

    def at_entries(source: Sparse, sparse: Sparse) -> Tensor:
        axes = zip(sparse._pattern.coordinates()[-len(shape) :], shape, strict=True)
        return elements_at(source, [at.astype(dtypes.int64) * (size > 1) for at, size in axes], ())

    marks = wrap_like(factors, wrap(kernels.xp.ones(factors._pattern.nnz, bool)))
    kept = formats.filtered(whole, at_entries(marks, whole)._array)
    return wrap_like(kept, dense.mul(kept._values, at_entries(factors, kept)))
