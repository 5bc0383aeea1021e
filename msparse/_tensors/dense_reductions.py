"""The members of `Tensor` for reductions, sorting and products."""

from typing import TYPE_CHECKING, Any

from msparse._core.handles import Dense
from msparse._core.operands import multiplies_itself
from msparse._dense import grouped, reductions

if TYPE_CHECKING:
    from msparse._tensors.dense import Tensor


class ReductionMembers(Dense):
    __slots__ = ()

    all = reductions.all
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    argsort = reductions.argsort
    cummax = reductions.cummax
    cummin = reductions.cummin
    cumsum = reductions.cumsum
    log_softmax = reductions.log_softmax
    matmul = reductions.matmul
    max = reductions.max
    mean = reductions.mean
    median = reductions.median
    min = reductions.min
    bmm = grouped.bmm
    mm = reductions.mm
    mv = reductions.mv
    prod = reductions.prod
    softmax = reductions.softmax
    sort = reductions.sort
    std = reductions.std
    sum = reductions.sum
    topk = reductions.topk
    var = reductions.var

    def __matmul__(self, other: Any) -> "Tensor":
        return NotImplemented if multiplies_itself(other) else reductions.matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return reductions.matmul(other, self)
