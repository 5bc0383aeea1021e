"""Layers of sparse convolution, for PyTorch's COO tensors."""

import math
import weakref
from collections.abc import Callable, Hashable
from functools import partial

from msparse._base.arrays import Array, Shape
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import int64
from msparse._core.backends import device_of, in_dtype
from msparse._core.patterns.validation import checked_coo
from msparse._core.scoping import quietly
from msparse._exchange.torch_tensors import array_of
from msparse._sparse.convolution import windows
from msparse._sparse.convolution.layers import convolved, correlated
from msparse._sparse.convolution.pairs import Points, pairs_of, points_of
from msparse._sparse.convolution.windows import Padding, PerAxis, Window
from msparse.interop.torch._gpu import as_pytorch, device_of_tensor
from msparse.interop.torch._library import Context, Tensor, kind_of, require_dense, torch
from msparse.interop.torch._memory import remembered
from msparse.interop.torch._operands import common_dtype, operand, result
from msparse.interop.torch._patterns import must_run_eagerly

# PyTorch's activations copy the indices, so the next layer must find its points by their contents.
_in_use: weakref.WeakValueDictionary[Hashable, Points] = weakref.WeakValueDictionary()


class _Convolution(torch.nn.Module):  # type: ignore[misc]
    _is_submanifold: bool

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        dilation: PerAxis,
        bias: bool,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = windows.per_axis(kernel_size, "kernel_size", 3)
        self.dilation = windows.per_axis(dilation, "dilation", 3)
        self.weight = torch.nn.Parameter(torch.empty(*self.kernel_size, in_channels, out_channels))
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As `torch.nn.Conv3d` does."""
        bound = (math.prod(self.kernel_size) * self.in_channels or 1) ** -0.5
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        if must_run_eagerly(x):
            return torch.compiler.disable(self.forward)(x)
        if not (isinstance(x, Tensor) and x.is_sparse):
            raise TypeError(f"x must be a sparse COO torch.Tensor, not {kind_of(x)}")
        if (x.sparse_dim(), x.shape[4:]) != (4, (self.in_channels,)):
            raise ValueError(
                f"x must have shape (batch, depth, height, width, {self.in_channels}), with the "
                f"channels as its dense axis. It has shape {tuple(x.shape)}, with "
                f"{x.sparse_dim()} sparse axes"
            )
        weights, window = self._weights(x.device), self._window(tuple(x.shape[1:4]))
        given, x = x, x.coalesce()
        indices, shape = x.indices(), tuple(x.shape[:4])
        with as_pytorch(device_of_tensor(indices)):
            # The points are kept with the caller's indices, which outlive the coalesced ones.
            name = _points, shape, given.is_coalesced()
            points = remembered(name, [given._indices()], partial(_points, indices, shape))
            targets, sources, outputs = pairs_of(points, window, self._is_submanifold)
            if outputs is not None:
                listed = in_dtype(outputs.kernels.xp.stack(outputs.coordinates()), int64)
                indices, shape = result(listed, torch.int64), _shared(outputs).shape
        values = _apply(convolved, (targets, sources), x.values(), weights)
        values = values if self.bias is None else values.add_(self.bias)
        return msparse_points.apply(indices, values, (*shape, values.shape[1]))

    def _weights(self, device: torch.device) -> Tensor:
        """A matrix for each offset. Users may assign `weight`, and kernels trust its shape."""
        require_dense(device, "x", weight=(weight := self.weight))
        if weight.shape != (shape := (*self.kernel_size, self.in_channels, self.out_channels)):
            raise ValueError(f"weight must have shape {shape}, not {tuple(weight.shape)}")
        return weight.flatten(0, 2)

    def _window(self, grid: Shape) -> Window:
        raise NotImplementedError

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation"
        options = [f"{name}={getattr(self, name)}" for name in names if hasattr(self, name)]
        options.append(f"bias={self.bias is not None}")
        return f"{self.in_channels}, {self.out_channels}, {', '.join(options)}"


class SparseConv3d(_Convolution):
    """`sparse.nn.functional.conv3d` as a layer, from one sparse COO torch tensor to another.

    They have shape (batch, depth, height, width, channels), with the channels as the dense axis.
    `weight` has shape (*kernel_size, in_channels, out_channels).
    """

    _is_submanifold = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, dilation, bias)
        self.stride, self.padding = windows.per_axis(stride, "stride", 3), padding

    def _window(self, grid: Shape) -> Window:
        return windows.sliding(grid, self.kernel_size, self.stride, self.padding, self.dilation)


class SubmConv3d(_Convolution):
    """`SparseConv3d` at just the points that its input stores, with the kernel centred on each."""

    _is_submanifold = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        *,
        dilation: PerAxis = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, dilation, bias)

    def _window(self, grid: Shape) -> Window:
        return windows.centred(grid, self.kernel_size, self.dilation)


def _points(indices: Tensor, shape: Shape) -> Points:
    pattern = checked_coo(array_of(indices, "x"), shape, indices.shape[1:], by_axis=True)
    key = shape, pattern.nnz, pattern.device
    if (known := _in_use.get(key)) and all(
        map(pattern.kernels.same_bits, known.coordinates(), pattern.coordinates())
    ):
        return known
    if not pattern.is_canonical:
        raise ValueError("x claims to be coalesced, but its indices are unsorted or repeated")
    return _shared(points_of(pattern))


def _shared(points: Points) -> Points:
    _in_use[points.shape, points.nnz, points.device] = points
    return points


class msparse_convolution(torch.autograd.Function):  # type: ignore[misc]
    """`convolved`, or `correlated`, which gives the gradient of a convolution's weights."""

    @staticmethod
    def forward(
        ctx: Context, compute: Callable[..., Array], pairs: tuple[CSRIndex, ...], *factors: Tensor
    ) -> Tensor:
        ctx.compute, ctx.pairs = compute, pairs
        ctx.save_for_backward(*factors)
        dtype = common_dtype(*factors)
        if not dtype.is_floating_point:
            raise TypeError(f"a convolution needs real floats, not {dtype}")
        with as_pytorch(device_of(pairs[0].indices)):
            x, other = (operand(each, dtype) for each in factors)
            return result(quietly(compute, *pairs, x.dtype, x, other), dtype)

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pairs, (x, other), needs = ctx.pairs, ctx.saved_tensors, ctx.needs_input_grad
        if ctx.compute is convolved:
            of_x = _apply(convolved, pairs[::-1], gradient, other.mT) if needs[2] else None
            return None, None, of_x, _apply(correlated, pairs, x, gradient) if needs[3] else None
        of_x = _apply(convolved, pairs[::-1], other, gradient.mT) if needs[2] else None
        return None, None, of_x, _apply(convolved, pairs, x, gradient) if needs[3] else None


_apply = msparse_convolution.apply


class msparse_points(torch.autograd.Function):  # type: ignore[misc]
    """A coalesced tensor. PyTorch's own would match each gradient's indices with a slow search."""

    @staticmethod
    def forward(ctx: Context, indices: Tensor, values: Tensor, shape: Shape) -> Tensor:
        ctx.save_for_backward(indices)
        return _coalesced(indices, values, shape)

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (indices,) = ctx.saved_tensors
        if not gradient.is_sparse:
            return None, gradient[tuple(indices)], None
        if not gradient.requires_grad and torch.equal(gradient._indices(), indices):
            return None, gradient._values(), None
        ones = gradient._values().new_ones(indices.shape[1], gradient.shape[-1])
        mask = _coalesced(indices, ones, gradient.shape)
        return None, gradient.coalesce().sparse_mask(mask).values(), None


def _coalesced(indices: Tensor, values: Tensor, shape: Shape) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=True, check_invariants=False
    )
