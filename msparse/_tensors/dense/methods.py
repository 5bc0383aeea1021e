"""The members of `Tensor` that compute: functions of `_dense` as methods, and the operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, cast

from numpy.typing import NDArray

from msparse._core.backends import device_of, kernels_of
from msparse._core.handles import Dense, DenseLike, Operand, Sparse, Tensor
from msparse._core.operands import as_dense, multiplies_itself
from msparse._core.scoping import scoped
from msparse._dense import pointwise
from msparse._dense.creation import random
from msparse._dense.pointwise import table, unary
from msparse._dense.pointwise.evaluation import apply, update
from msparse._dense.pointwise.promotion import as_factor, is_operand
from msparse._dense.pointwise.table import Operation
from msparse._dense.products import grouped, single
from msparse._dense.reductions import extremes, normalizing, sorting, totals
from msparse._dense.shapes import joining, layout, reading, writing
from msparse._sparse.in_place import add_into
from msparse._tensors.arguments import shape_of

_Operator = Callable[[Any, object], Tensor]


def _locked(part: Tensor) -> Tensor:
    """Refuse writes to a copied part, which in PyTorch would reach the whole tensor."""
    part._array = kernels_of(part._array).read_only(part._array)
    return part


def _operator(operation: Operation) -> _Operator:
    def operator(self: Dense, other: object) -> Tensor:
        return apply(operation, self, other) if is_operand(other) else NotImplemented

    return operator


def _operators(operation: Operation) -> tuple[_Operator, _Operator, _Operator]:
    """The methods for `tensor + other`, `other + tensor` and `tensor += other`, or the like."""

    def reflected(self: Dense, other: object) -> Tensor:
        return apply(operation, other, self) if is_operand(other) else NotImplemented

    def augmented(self: Tensor, other: object) -> Tensor:
        if is_operand(other):
            return update(operation, self, other)
        if not isinstance(other, Sparse):
            return NotImplemented
        if operation not in (table.ADD, table.SUB):  # or Python would bind the name to a new tensor
            raise TypeError(f"{operation.name} in place needs a dense operand: call to_dense()")
        return self.add_(other) if operation is table.ADD else self.sub_(other)

    return _operator(operation), reflected, augmented


def _in_place(operation: Operation) -> Callable[[Any], Tensor]:
    def method(self: Tensor) -> Tensor:
        return update(operation, self)

    method.__name__ = method.__qualname__ = f"{operation.name}_"
    method.__doc__ = f"`{operation.name}` in place."
    return method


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
    def T(self) -> Tensor:
        """A view with the last two axes swapped. With fewer axes, nothing moves."""
        return layout.matrix_transpose(self)

    conj = pointwise.conj

    @property
    def H(self) -> Tensor:
        """The conjugate of `T`, as a copy."""
        return pointwise.conj(self.T)

    @property
    @scoped
    def real(self) -> Tensor:
        """The real parts: this tensor itself if it is real, and otherwise a read-only copy."""
        if self._array.dtype.kind != "c":
            return cast(Tensor, self)
        return _locked(pointwise.real_part(self))

    @property
    @scoped
    def imag(self) -> Tensor:
        """A read-only copy of the imaginary parts, or zeros for a real tensor."""
        return _locked(pointwise.imaginary_part(self))

    bernoulli = random.bernoulli
    multinomial = random.multinomial
    normal_ = random.normal_
    uniform_ = random.uniform_

    all = totals.all
    any = totals.any
    argmax = extremes.argmax
    argmin = extremes.argmin
    argsort = sorting.argsort
    cummax = extremes.cummax
    cummin = extremes.cummin
    cumsum = totals.cumsum
    log_softmax = normalizing.log_softmax
    matmul = single.matmul
    max = extremes.max
    mean = totals.mean
    median = extremes.median
    min = extremes.min
    bmm = grouped.bmm
    mm = single.mm
    mv = single.mv
    prod = totals.prod
    softmax = normalizing.softmax
    sort = sorting.sort
    std = totals.std
    sum = totals.sum
    topk = sorting.topk
    var = totals.var

    def dot(self, other: DenseLike | Sparse) -> Tensor:
        """`self @ other` for vectors and matrices, as NumPy and SciPy spell it."""
        if self._array.ndim > 2 or len(shape_of(other)) > 2:
            raise ValueError("dot takes vectors and matrices: use @ for a batch")
        return single.matmul(self, other)

    def matvec(self, x: DenseLike) -> NDArray[Any]:
        """`self @ x` as a NumPy array, for SciPy's solvers."""
        return self.dot(x).asnumpy()

    def rmatvec(self, x: DenseLike) -> NDArray[Any]:
        """The conjugate transpose times `x` as a NumPy array, for SciPy's solvers."""
        vector = as_dense(x, "x", device_of(self._array), beside=self._array.dtype)
        return self.T.dot(vector.conj()).conj().asnumpy()

    def __matmul__(self, other: DenseLike | Sparse) -> Tensor:
        return NotImplemented if multiplies_itself(other) else single.matmul(self, other)

    def __rmatmul__(self, other: DenseLike | Sparse) -> Tensor:
        return single.matmul(other, self)

    add = pointwise.add
    addcdiv = pointwise.addcdiv
    addcmul = pointwise.addcmul
    allclose = pointwise.allclose
    clamp = pointwise.clamp
    div = pointwise.div
    eq = pointwise.eq
    equal = pointwise.equal
    floor_divide = pointwise.floor_divide
    fmod = pointwise.fmod
    ge = pointwise.ge
    gt = pointwise.gt
    le = pointwise.le
    lt = pointwise.lt
    maximum = pointwise.maximum
    minimum = pointwise.minimum
    mul = pointwise.mul
    ne = pointwise.ne
    pow = pointwise.pow
    remainder = pointwise.remainder
    round = pointwise.round
    sub = pointwise.sub

    def where(self, condition: Operand, other: Operand) -> Tensor:
        """This tensor where `condition` holds, else `other`."""
        return pointwise.where(condition, self, other)

    abs, abs_ = unary.abs, _in_place(table.ABS)
    ceil, ceil_ = unary.ceil, _in_place(table.CEIL)
    cos, cos_ = unary.cos, _in_place(table.COS)
    exp, exp_ = unary.exp, _in_place(table.EXP)
    floor, floor_ = unary.floor, _in_place(table.FLOOR)
    log, log_ = unary.log, _in_place(table.LOG)
    log10, log10_ = unary.log10, _in_place(table.LOG10)
    log1p, log1p_ = unary.log1p, _in_place(table.LOG1P)
    log2, log2_ = unary.log2, _in_place(table.LOG2)
    neg, neg_ = unary.neg, _in_place(table.NEG)
    relu, relu_ = unary.relu, _in_place(table.RELU)
    sigmoid, sigmoid_ = unary.sigmoid, _in_place(table.SIGMOID)
    sin, sin_ = unary.sin, _in_place(table.SIN)
    sqrt, sqrt_ = unary.sqrt, _in_place(table.SQRT)
    square, square_ = unary.square, _in_place(table.SQUARE)
    tan, tan_ = unary.tan, _in_place(table.TAN)
    tanh, tanh_ = unary.tanh, _in_place(table.TANH)

    @scoped
    def add_(self, other: Operand | Sparse, *, alpha: Operand = 1) -> Self:
        """`add` in place. A sparse `other` touches only the positions that it stores."""
        if isinstance(other, Sparse):
            add_into(self, other, as_factor(alpha, "alpha"))
            return self
        return update(*pointwise.addition(self, other, alpha))

    @scoped
    def sub_(self, other: Operand | Sparse, *, alpha: Operand = 1) -> Self:
        """`sub` in place. A sparse `other` touches only the positions that it stores."""
        if isinstance(other, Sparse):
            add_into(self, other, -as_factor(alpha, "alpha"))
            return self
        return update(*pointwise.subtraction(self, other, alpha))

    def mul_(self, other: Operand) -> Self:
        """`mul` in place."""
        return update(table.MUL, self, other)

    def div_(self, other: Operand, *, rounding_mode: str | None = None) -> Self:
        """`div` in place."""
        return update(pointwise.division(rounding_mode), self, other)

    def floor_divide_(self, other: Operand) -> Self:
        """`floor_divide` in place."""
        return update(table.FLOOR_DIVIDE, self, other)

    def fmod_(self, other: Operand) -> Self:
        """`fmod` in place."""
        return update(table.FMOD, self, other)

    def remainder_(self, other: Operand) -> Self:
        """`remainder` in place."""
        return update(table.REMAINDER, self, other)

    def pow_(self, exponent: Operand) -> Self:
        """`pow` in place."""
        return update(table.POW, self, exponent)

    def addcmul_(self, tensor1: Operand, tensor2: Operand, *, value: Operand = 1) -> Self:
        """`addcmul` in place."""
        return update(table.ADDCMUL, self, tensor1, tensor2, as_factor(value, "value"))

    def addcdiv_(self, tensor1: Operand, tensor2: Operand, *, value: Operand = 1) -> Self:
        """`addcdiv` in place."""
        return update(table.ADDCDIV, self, tensor1, tensor2, as_factor(value, "value"))

    def clamp_(self, min: Operand | None = None, max: Operand | None = None) -> Self:
        """`clamp` in place."""
        return update(*pointwise.clamping(self, min, max))

    def round_(self, *, decimals: int = 0) -> Self:
        """`round` in place."""
        return update(pointwise.rounding(decimals), self)

    __add__, __radd__, __iadd__ = _operators(table.ADD)
    __sub__, __rsub__, __isub__ = _operators(table.SUB)
    __mul__, __rmul__, __imul__ = _operators(table.MUL)
    __truediv__, __rtruediv__, __itruediv__ = _operators(table.DIV)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(table.FLOOR_DIVIDE)
    __mod__, __rmod__, __imod__ = _operators(table.REMAINDER)
    __pow__, __rpow__, __ipow__ = _operators(table.POW)
    __xor__, __rxor__, __ixor__ = _operators(table.XOR)
    __and__, __rand__, __iand__ = _operators(table.AND)
    __or__, __ror__, __ior__ = _operators(table.OR)

    __eq__ = _operator(table.EQ)  # type: ignore[assignment]
    __ne__ = _operator(table.NE)  # type: ignore[assignment]
    __ge__ = _operator(table.GE)
    __gt__ = _operator(table.GT)
    __le__ = _operator(table.LE)
    __lt__ = _operator(table.LT)
    __hash__ = object.__hash__

    __abs__ = unary.abs
    __neg__ = unary.neg

    def __pos__(self) -> Self:
        return self

    def __invert__(self) -> Tensor:
        return apply(table.INVERT, self)

    @scoped
    def __contains__(self, element: Operand) -> bool:
        return bool(apply(table.EQ, self, element)._array.any())
