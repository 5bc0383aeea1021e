"""The members of `Tensor` that are functions of `_dense` too, and Paddle's spellings."""

from typing import Any, Self, cast

from numpy.typing import NDArray

from msparse._base.dtypes import int64
from msparse._core.backends import device_of, kernels_of
from msparse._core.handles import COOTensor, CSRTensor, Dense, Tensor
from msparse._core.operands import as_dense, multiplies_itself
from msparse._core.patterns.pattern import CSRPattern
from msparse._core.scoping import scoped
from msparse._dense import products, reductions
from msparse._dense.creation import random, sampling
from msparse._dense.pointwise import complex_parts
from msparse._dense.shapes import joining, layout, reading, writing
from msparse._sparse import conversions, densify
from msparse._tensors.arguments import shape_of
from msparse._tensors.queries import query


def _locked(part: "Tensor") -> "Tensor":
    """PyTorch's parts are views, so a write to one must not pass unnoticed."""
    part._array = kernels_of(part._array).read_only(part._array)
    return part


class FunctionMembers(Dense):
    __slots__ = ()

    __getitem__ = reading.get_item
    gather = reading.gather
    index_select = reading.index_select
    masked_select = reading.masked_select

    __setitem__ = writing.set_item
    copy_ = writing.copy_
    fill_ = writing.fill_
    zero_ = writing.zero_

    chunk = joining.chunk
    split = joining.split

    clone = copy = layout.clone
    contiguous = layout.contiguous
    flatten = layout.flatten
    permute = layout.permute
    reshape = layout.reshape
    squeeze = layout.squeeze
    t = layout.t
    transpose = layout.transpose
    unsqueeze = layout.unsqueeze

    @property
    def T(self) -> "Tensor":
        """A view with the last two axes swapped. With fewer axes, nothing moves."""
        return layout.matrix_transpose(self)

    conj = complex_parts.conj

    @property
    def H(self) -> "Tensor":
        """The conjugate of `T`, as a copy."""
        return complex_parts.conj(self.T)

    @property
    @scoped
    def real(self) -> "Tensor":
        """The real parts: this tensor itself if it is real, and otherwise a read-only copy."""
        return (
            _locked(complex_parts.real_part(self))
            if self._array.dtype.kind == "c"
            else cast("Tensor", self)
        )

    @property
    @scoped
    def imag(self) -> "Tensor":
        """A read-only copy of the imaginary parts, or zeros for a real tensor."""
        return _locked(complex_parts.imaginary_part(self))

    bernoulli = sampling.bernoulli
    multinomial = sampling.multinomial
    normal_ = random.normal_
    uniform_ = random.uniform_

    all = reductions.all
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    argsort = reductions.argsort
    cummax = reductions.cummax
    cummin = reductions.cummin
    cumsum = reductions.cumsum
    log_softmax = reductions.log_softmax
    matmul = products.matmul
    max = reductions.max
    mean = reductions.mean
    median = reductions.median
    min = reductions.min
    bmm = products.bmm
    mm = products.mm
    mv = products.mv
    prod = reductions.prod
    softmax = reductions.softmax
    sort = reductions.sort
    std = reductions.std
    sum = reductions.sum
    topk = reductions.topk
    var = reductions.var

    def dot(self, other: Any) -> "Tensor":
        """`self @ other` for vectors and matrices, as NumPy and SciPy spell it."""
        if self._array.ndim > 2 or len(shape_of(other)) > 2:
            raise ValueError("dot takes vectors and matrices: use @ for a batch")
        return products.matmul(self, other)

    def matvec(self, x: Any) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        return self.dot(x).asnumpy()

    def rmatvec(self, x: Any) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        vector = as_dense(x, "x", device_of(self._array), beside=self._array.dtype)
        return self.T.dot(vector.conj()).conj().asnumpy()

    def __matmul__(self, other: Any) -> "Tensor":
        return NotImplemented if multiplies_itself(other) else products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return products.matmul(other, self)

    @scoped
    def to_sparse_csr(self) -> "CSRTensor":
        """`to_csr`, with int64 indices as in Paddle."""
        return conversions.with_index_dtype(densify.from_dense(self, CSRPattern), int64)

    @scoped
    def to_sparse_coo(self, sparse_dim: int | None = None) -> "COOTensor":
        """COO with int64 indices along the first `sparse_dim` axes, by default all of them."""
        count = self._array.ndim if sparse_dim is None else sparse_dim
        return conversions.with_index_dtype(conversions.blocks_of_dense(self, count), int64)

    def to_dense(self) -> Self:
        """This tensor itself."""
        return self

    @query
    def is_sparse(self) -> bool:
        """False: this tensor is dense."""
        return False

    @query
    def is_sparse_csr(self) -> bool:
        """False: this tensor is dense."""
        return False

    def is_sparse_coo(self) -> bool:
        """False: this tensor is dense."""
        return False

    def sparse_dim(self) -> int:
        """0: no axis is sparse."""
        return 0

    def dense_dim(self) -> int:
        """The number of axes, which are all dense."""
        return self._array.ndim

    def is_same_shape(self, y: Any) -> bool:
        """Whether `y`, sparse or dense, has this shape."""
        return self._array.shape == shape_of(y)
