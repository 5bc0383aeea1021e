"""A linear layer that stores and multiplies only the weights that pruning left."""

import math

from msparse._core.backends import kernels_of
from msparse._exchange.torch_tensors import array_of, sparse_to_torch
from msparse._tensors.sparse import SparseTensor
from msparse.interop.torch import _operators
from msparse.interop.torch._library import Context, Tensor, is_traced, kind_of, require_dense, torch
from msparse.interop.torch._patterns import given_indices
from msparse.interop.torch._read_only import read_only_parameter

_LEAST_TRANSPOSED = 1 << 14  # elements, below which recording the gradient takes longer
# PyTorch numbers hooks from 0 in each process, so one of its numbers could replace a loaded hook.
_HOOK_KEY = -1


class SparseLinear(torch.nn.Module):  # type: ignore[misc]
    """`torch.nn.Linear` for a pruned weight of shape (out, in), whose zeros stay zero in training.

    `weight` is a dense torch tensor, or a sparse tensor of either library. It is copied, like
    `bias`, into the parameters `values` and `bias` and the CSR buffers `indptr` and `indices`.
    The copy of a frozen `Parameter` is frozen too.
    """

    indptr: Tensor
    indices: Tensor

    def __init__(self, weight: Tensor | SparseTensor, bias: Tensor | None = None) -> None:
        super().__init__()
        if isinstance(weight, SparseTensor):
            weight = sparse_to_torch(weight.detach().to_coo())
        if not isinstance(weight, Tensor):
            raise TypeError(f"weight must be a torch tensor or a sparse one, not {kind_of(weight)}")
        if weight.ndim != 2:
            raise ValueError(f"weight must have shape (out, in), not {tuple(weight.shape)}")
        if not (weight.is_floating_point() or weight.is_complex()):
            raise TypeError(f"weight must hold floats, not {weight.dtype}")
        self.out_features, self.in_features = weight.shape
        if bias is not None:
            require_dense(weight.device, "weight", bias=bias)
            if bias.shape != weight.shape[:1]:
                raise ValueError(f"bias must have shape ({len(weight)},), not {tuple(bias.shape)}")

        entries = weight.detach().to_sparse().coalesce()
        if entries.dense_dim():
            entries = entries.to_dense().to_sparse()
        rows, columns = entries.indices()
        starts = torch.arange(self.out_features + 1, device=weight.device)
        index_dtype = torch.int32 if self.in_features < 1 << 31 else torch.int64
        self.values = _parameter(entries.values(), like=weight)
        self.bias = None if bias is None else _parameter(bias, like=bias)
        self.register_buffer("indptr", torch.searchsorted(rows, starts))
        self.register_buffer("indices", columns.to(index_dtype, copy=True))
        # This buffer is empty. Its shape shows whether a checkpoint is of another width.
        self.register_buffer("width", starts.new_empty(0, self.in_features))
        self._forward_pre_hooks[_HOOK_KEY] = _keep_being_called

    def __getstate__(self) -> dict[str, object]:
        """A saved layer goes without our hook, so that it names no private function."""
        hooks = self._forward_pre_hooks.copy()
        hooks.pop(_HOOK_KEY, None)
        return super().__getstate__() | {"_forward_pre_hooks": hooks}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._forward_pre_hooks[_HOOK_KEY] = _keep_being_called

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, Tensor) and x.is_nested:  # `TransformerEncoder` nests a padded batch
            parts = x.unbind()
            results = self.forward(torch.cat(parts)).split([len(part) for part in parts])
            return torch.nested.as_nested_tensor(list(results), layout=x.layout)
        require_dense(self.values.device, "the layer", x=x, values=self.values)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"x must have shape (*, {self.in_features}), not {tuple(x.shape)}")
        shape = self.out_features, self.in_features
        indices = given_indices(self.indptr, self.indices, shape, "csr")
        rows = x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), self.in_features)
        y = _transposed(_operators.spmm(indices, self.values, rows.T, "sum", None), self.bias)
        return y if x.ndim == 2 else y.view(*x.shape[:-1], self.out_features)

    @property
    def weight(self) -> Tensor:
        """A read-only dense copy, for code that reads a layer's weight in place of calling it."""
        rows = torch.repeat_interleave(self.indptr.diff(), output_size=len(self.indices))
        dense = self.values.new_zeros(self.out_features, self.in_features)
        dense = dense.index_put((rows, self.indices.long()), self.values)
        return dense if is_traced() else read_only_parameter(dense, not self.values.requires_grad)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, stored={len(self.values)}, bias={self.bias is not None}"

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: object) -> None:
        """A checkpoint of a layer of this shape may store another number of weights."""
        for name in "indptr", "width":
            if state.get(prefix + name, own := getattr(self, name)).shape != own.shape:
                sizes = f"{self.in_features} features in and {self.out_features} out"
                raise RuntimeError(
                    f"{prefix}{name} in the checkpoint is not of a layer with {sizes}"
                )
        values, indices, indptr = (state.get(prefix + it) for it in ("values", "indices", "indptr"))
        if (
            not (values is None or indices is None or indptr is None)
            and values.shape == indices.shape != self.indices.shape
        ):
            self.values.data, self.values.grad = self.values.new_empty(values.shape), None
            self.indices = self.indices.new_empty(values.shape)
        super()._load_from_state_dict(state, prefix, *others)


def _keep_being_called(*_: object) -> None:
    """Without a hook, an evaluating `TransformerEncoderLayer` builds the dense `weight`."""


def _transposed(matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`matrix.T + bias`, contiguous. On large matrices our kernel is four times as fast."""
    if (
        not is_traced()
        and type(matrix) is Tensor
        and matrix.numel() >= _LEAST_TRANSPOSED
        and min(matrix.shape) > 1
        and matrix.is_cpu
        and matrix.is_contiguous()
        and matrix.dtype in (torch.float32, torch.float64)
        and (bias is None or bias.dtype is matrix.dtype)
        and not torch._C._functorch.is_legacy_batchedtensor(matrix)
    ):
        result = _Transposition.apply(matrix)
        return result if bias is None else result.add_(bias)
    return matrix.T.contiguous() if bias is None else matrix.T.contiguous() + bias


class _Transposition(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_: Context, matrix: Tensor) -> Tensor:
        array = array_of(matrix, "the product")
        return torch.from_numpy(kernels_of(array).contiguous(array.T))

    @staticmethod
    def backward(_: Context, gradient: Tensor) -> Tensor:
        return _transposed(gradient)


def _parameter(contents: Tensor, like: Tensor) -> torch.nn.Parameter:
    is_frozen = isinstance(like, torch.nn.Parameter) and not like.requires_grad
    is_frozen = getattr(like, "_is_frozen", is_frozen)  # set on another layer's `weight`
    return torch.nn.Parameter(contents.detach().clone(), requires_grad=not is_frozen)
