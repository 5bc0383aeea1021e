"""The dense copy of a layer's weight, which refuses the changes that the layer would not see."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msparse.interop.torch._library import Tensor, torch

_ASSIGNMENTS = "__set__", "__setitem__"
_SENSITIVE_TO_CLASS = Tensor.__reduce_ex__, Tensor.__deepcopy__, Tensor.__format__, Tensor.__repr__


class ReadOnlyWeight(Tensor):  # type: ignore[misc]
    """Its views are read-only too. Every other result is a plain tensor."""

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        _: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if _weights_in(_written(function, args, kwargs)):
            raise RuntimeError(
                "the weight of a SparseLinear is a read-only copy: change, initialise or freeze "
                "the layer's `values`, or take a clone() of the weight"
            )
        with torch._C.DisableTorchFunctionSubclass():
            if function in _SENSITIVE_TO_CLASS:
                return function(args[0].as_subclass(Tensor), *args[1:], **kwargs)
            result = function(*args, **kwargs)
            if function in torch.overrides.get_default_nowrap_functions():
                return result
            return _with_views_locked(result, _weights_in((args, kwargs)))


def read_only_parameter(dense: Tensor, is_frozen: bool) -> Tensor:
    weight = dense.as_subclass(ReadOnlyWeight)
    weight._is_frozen = is_frozen  # under `no_grad`, `requires_grad` would not tell
    weight._is_param = True  # makes it an instance of Parameter, as a Linear's weight is
    return weight


def _written(
    function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """The arguments that a call changes, by PyTorch's naming rules."""
    name = function.__name__.partition(".")[0]  # without the overload, in `torch.ops`
    is_in_place = name.endswith("_") and not name.endswith("__")
    if is_in_place or name in _ASSIGNMENTS or kwargs.get("inplace"):
        return args[:1] or kwargs  # `torch.nn.init` passes its tensor by keyword
    return kwargs.get("out")


def _weights_in(arguments: object) -> list[Tensor]:
    leaves = torch.utils._pytree.tree_leaves(arguments)
    return [each for each in leaves if isinstance(each, ReadOnlyWeight)]


def _with_views_locked(result: object, weights: list[Tensor]) -> object:
    if type(result) is tuple:
        return tuple(_with_views_locked(each, weights) for each in result)
    if type(result) is Tensor and any(torch._C._is_alias_of(result, it) for it in weights):
        return torch.Tensor.as_subclass(result, ReadOnlyWeight)
    if isinstance(result, np.ndarray) and not result.flags.owndata:
        result.flags.writeable = False
    return result
