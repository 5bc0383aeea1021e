"""What all operators share: their namespace `torch.ops.msparse`, and checks of their callers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from msparse._exchange.torch_tensors import is_dense, load_torch

if TYPE_CHECKING:
    import torch
    from torch import Tensor
    from torch.autograd.function import FunctionCtx as Context
else:
    torch = load_torch()
    Tensor, Context = torch.Tensor, torch.autograd.function.FunctionCtx

_Result = TypeVar("_Result")

_NO_FORWARD_MODE = "msparse's operators have no forward-mode derivatives"
_library = torch.library.Library("msparse", "DEF")
_forward_ad = torch.autograd.forward_ad


def operator(
    schema: str, compute: Callable[..., _Result], fake: Callable[..., _Result]
) -> Callable[..., _Result]:
    """Define an operator. Saved programs name it, so a released schema stays for good.

    A CUDA graph must leave it out, since it compares indices or reads offsets on the host, and a
    graph would replay neither. `torch.library.custom_op` would import the compiler, which is slow.
    """

    def run(*arguments: object) -> _Result:
        if _forward_ad._current_level >= 0:  # a tangent cannot be seen here, and would be lost
            raise NotImplementedError(_NO_FORWARD_MODE)
        return compute(*arguments)

    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe])
    _library.impl(name, run, "CompositeExplicitAutograd")
    defined = getattr(torch.ops.msparse, name).default
    torch.library.register_fake(defined, fake, lib=_library)
    return defined


def is_traced() -> bool:
    """Whether PyTorch is tracing the calls. A trace would take anything cached for a constant."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch.utils._python_dispatch.is_in_torch_dispatch_mode()
    )


def require_dense(device: torch.device | None, owner: str, **operands: object) -> None:
    """Check that all are dense torch tensors on the `device` of the operand named `owner`."""
    for name, tensor in operands.items():
        if not (isinstance(tensor, Tensor) and is_dense(tensor)):
            raise TypeError(f"{name} must be a dense torch.Tensor, not {kind_of(tensor)}")
        if tensor.device != device:
            raise ValueError(
                f"{name} is on {tensor.device}, but {owner} is on {device}: move it with .to()"
            )
        # PyTorch would drop the tangent in silence.
        if _forward_ad._current_level >= 0 and _forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(_NO_FORWARD_MODE)


def kind_of(value: object) -> str:
    if isinstance(value, Tensor):
        return "a nested one" if value.is_nested else f"one of layout {value.layout}"
    return f"{type(value).__module__}.{type(value).__name__}"
