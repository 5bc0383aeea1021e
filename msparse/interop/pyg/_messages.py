"""Messages that are not computed until something needs their elements.

A gather stays lazy, and so do the few operations on it that end in a sparse product. Anything else
makes the real tensor, by the very operations that PyG asked for.

| Kind      | Stands for                  | Ends in                              |
|-----------|-----------------------------|--------------------------------------|
| gathered  | `x[index]`                  | A sum, mean, max or min over edges   |
| scaled    | gathered times edge weights | A sum or mean over edges             |
| product   | gathered times gathered     | A sum over channels                  |
| sum       | gathered plus gathered      |                                      |
| rectified | `leaky_relu` of a sum       |                                      |
| weighted  | rectified times a vector    | A sum over channels, as in `GATv2`   |
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from msparse.interop._switch import TAKEN
from msparse.interop.pyg import _products
from msparse.interop.pyg._graphs import graph_of, is_plain, is_transformed, tallies
from msparse.interop.torch._library import Context, Tensor, torch
from msparse.interop.torch._memory import share_memos

_Function = Callable[..., Any]
_FACTS = {Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.__len__} | {
    getattr(Tensor, name).__get__
    for name in ("shape", "ndim", "dtype", "device", "is_cuda", "is_cpu")
}
_CREATING = {Tensor.new_empty, Tensor.new_full, Tensor.new_ones, Tensor.new_zeros}


class Lazy(Tensor):  # type: ignore[misc]
    """The result of `compute(*operands)`, of which any may be lazy too."""

    kind: str
    compute: _Function
    operands: tuple[Any, ...]
    versions: list[int | None]
    records: bool  # whether gradients were on when PyG asked for it
    is_inferred: bool  # and whether inference mode was
    children: "weakref.WeakValueDictionary[int, Lazy]"
    result: Tensor | None
    aliases: list[Tensor]  # of the result, through which `_Deferred` sees a write to it

    def made(self) -> Tensor:
        """The real tensor. What follows from it is made too, since the caller may write to it."""
        if self.result is None:
            started = perf_counter()
            self.require_unchanged()
            operands = [real_of(it) for it in self.operands]  # which may make this one as well
            if self.result is None:
                with torch.inference_mode(self.is_inferred), torch.set_grad_enabled(self.records):
                    self.result = self.compute(*operands)
                    self.aliases.append(self.result.detach())
                tallies["messages", "used in another way"].add(started)
                for child in list(self.children.values()):
                    child.made()
        return self.result

    def require_unchanged(self) -> None:
        if list(map(_version, self.operands)) != self.versions:
            raise RuntimeError(
                "a tensor was changed in place before the messages that are made from it were "
                "read, and msparse's switch for PyG had put off making them. Keep x_j.clone()"
            )

    def is_still(self, *kinds: str) -> bool:
        """Whether it is of one of these kinds, and may be fused with what is done to it now."""
        is_pending = self.result is None and self.kind in kinds
        return is_pending and self.records == torch.is_grad_enabled() and not is_transformed()

    def parts(self) -> tuple[Any, ...]:
        self.require_unchanged()
        return self.operands

    @classmethod
    def __torch_function__(
        cls, function: _Function, _: object, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function in _FACTS and arguments[0].result is None:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **options)
        if function in _CREATING and type(like := arguments[0]) is Lazy:
            arguments = torch.empty(0, dtype=like.dtype, device=like.device), *arguments[1:]
        rule = _RULES.get(function)
        if rule and (result := rule(*arguments, **options)) is not None:
            return result
        arguments, options = _tree_map(Lazy, real_of, (arguments, options))
        return function(*arguments, **options)

    @classmethod
    def __torch_dispatch__(
        cls, function: _Function, _: object, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        """TorchScript and other compiled code come here. `_Deferred` gives their gradients."""
        with torch.overrides.enable_reentrant_dispatch():
            given = _tree_map(Lazy, lambda it: it.made().detach(), (arguments, options or {}))
        return function(*given[0], **given[1])


_tree_map = torch.utils._pytree.tree_map_only


def real_of(operand: Any) -> Any:
    if type(operand) is not Lazy:
        return operand
    with torch._C.DisableTorchFunctionSubclass():
        if operand.requires_grad and operand._version:
            # TorchScript wrote to it, which only the lazy tensor's own history has recorded.
            return operand.view_as(operand)
    return operand.made()


def _guarded(operand: Any) -> Any:
    """A tensor of inference mode is copied, since no version would tell us of a write to it."""
    if not (is_plain(operand) and operand.is_inference()):
        return operand
    copy = operand.clone()
    if not copy.is_floating_point():
        share_memos(copy, operand, operand.storage_offset())
    return copy


def _version(operand: Any) -> int | None:
    return operand._version if is_plain(operand) and not operand.is_inference() else None


def _lazy(
    kind: str, dtype: torch.dtype, shape: Sequence[int], compute: _Function, *operands: Any
) -> Lazy:
    operands = tuple(map(_guarded, operands))
    with torch._C.DisableTorchFunctionSubclass():
        lazy = _Deferred.apply(dtype, shape, compute, *operands)
    lazy.kind, lazy.compute, lazy.operands, lazy.result = kind, compute, operands, None
    lazy.versions, lazy.children = list(map(_version, operands)), weakref.WeakValueDictionary()
    lazy.records, lazy.is_inferred = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    for operand in operands:
        if type(operand) is Lazy:
            operand.children[id(lazy)] = lazy
    return lazy


class _Deferred(torch.autograd.Function):  # type: ignore[misc]
    """Gives a lazy tensor its own gradient, for what takes it as it is: a custom `Function`."""

    @staticmethod
    def forward(
        ctx: Context, dtype: torch.dtype, shape: Sequence[int], compute: _Function, *operands: Any
    ) -> Lazy:
        lazy = Tensor._make_wrapper_subclass(Lazy, shape, dtype=dtype, device=operands[0].device)
        ctx.compute, ctx.operands = compute, operands
        ctx.aliases = lazy.aliases = []
        return lazy

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if any(it._version for it in ctx.aliases):
            raise RuntimeError(
                "messages that went to a custom Function or to TorchScript were changed in place, "
                "and msparse's switch for PyG cannot follow their gradient. Use x_j.clone()"
            )
        operands = list(map(real_of, ctx.operands))
        return None, None, None, *_products.gradients_of(ctx.compute, operands, gradient)


def gathered(source: Tensor, index: Tensor, select: _Function) -> Lazy:
    """`select(source, index)`, which takes rows."""
    return _lazy("gathered", source.dtype, (len(index), *source.shape[1:]), select, source, index)


def _is(operand: object, *kinds: str) -> bool:
    return type(operand) is Lazy and operand.is_still(*kinds)


def _is_pair(first: Any, second: Any) -> bool:
    if not (_is(first, "gathered") and _is(second, "gathered")):
        return False
    return (first.shape, first.dtype, first.device) == (second.shape, second.dtype, second.device)


def _multiply(first: Any, second: Any = None, **options: object) -> Lazy | None:
    if options:
        return None
    if _is_pair(first, second):
        return _lazy("product", first.dtype, first.shape, torch.mul, first, second)
    lazy, factor = (first, second) if type(first) is Lazy else (second, first)
    if not (is_plain(factor) and factor.is_floating_point() and factor.device == lazy.device):
        return None
    shape, dtype = lazy.shape, torch.promote_types(lazy.dtype, factor.dtype)
    by_edge = (*shape[:-1], 1), (shape[0], *[1] * (len(shape) - 1))
    if lazy.is_still("gathered", "scaled") and factor.shape in by_edge:
        return _lazy("scaled", dtype, shape, torch.mul, lazy, factor)
    by_channel = shape[1:], (1, *shape[1:])
    if lazy.is_still("rectified") and factor.shape in by_channel and factor.dtype is lazy.dtype:
        return _lazy("weighted", dtype, shape, torch.mul, lazy, factor)
    return None


def _add(first: Any, *others: Any, **options: object) -> Lazy | None:
    if options or len(others) != 1 or not _is_pair(first, *others):
        return None
    return _lazy("sum", first.dtype, first.shape, torch.add, first, *others)


def _rectify(input: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Lazy | None:
    if inplace or not (_is(input, "sum") and isinstance(negative_slope, int | float)):
        return None
    leaky_relu = torch.nn.functional.leaky_relu
    return _lazy("rectified", input.dtype, input.shape, leaky_relu, input, negative_slope)


def _sum_channels(
    input: Any, dim: Any = None, keepdim: bool = False, **options: object
) -> Tensor | None:
    if options or not _is(input, "product", "weighted") or dim not in (-1, input.ndim - 1):
        return None
    if input.kind == "weighted" and input.dtype not in _products.FUSED_DTYPES:
        return None
    started, pair = perf_counter(), input.parts()
    if input.kind == "weighted":
        rectified, weights = pair
        total, slope = rectified.parts()
        pair = total.parts()
    (left, targets), (right, sources) = (it.parts() for it in pair)
    if (graph := graph_of(targets, sources, (len(left), len(right)))) is None:
        return None
    if input.kind == "weighted":
        scores = _products.rectified_scores(graph, left, right, weights, slope)
    else:
        scores = _products.dot_products(graph, left, right)
    tallies["scores", TAKEN].add(started)
    return scores.reshape(*input.shape[:-1], *[1] * keepdim)


def factors_of(messages: Lazy) -> tuple[Tensor, Tensor, Tensor | None]:
    """The source, the index and any weights of gathered or scaled messages."""
    factors = []
    while messages.kind == "scaled":
        messages, factor = messages.parts()
        factors.append(factor)
    source, index = messages.parts()
    return source, index, functools.reduce(torch.mul, factors) if factors else None


_RULES: dict[_Function, _Function] = {torch.nn.functional.leaky_relu: _rectify}
_RULES.update(dict.fromkeys([Tensor.mul, Tensor.__mul__, Tensor.__rmul__, torch.mul], _multiply))
_RULES.update(dict.fromkeys([Tensor.add, Tensor.__add__, torch.add], _add))
_RULES.update(dict.fromkeys([Tensor.sum, torch.sum], _sum_channels))
