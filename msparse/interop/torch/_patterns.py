"""A pattern as the tensors and numbers that operators take, and back."""

import math
from typing import NamedTuple

from msparse._base.arrays import Array, Shape
from msparse._core.backends import device_of
from msparse._core.handles import Sparse
from msparse._core.patterns.pattern import CSRPattern, Pattern
from msparse._core.patterns.validation import checked_coo, checked_csr
from msparse._exchange.torch_tensors import array_of, index_tensors, tensor_of
from msparse.interop.torch._gpu import as_pytorch
from msparse.interop.torch._library import Tensor, is_traced, torch
from msparse.interop.torch._memory import remembered

SCHEMA = "Tensor rows, Tensor columns, SymInt[] shape, str layout"


class Indices(NamedTuple):
    """The arguments in `SCHEMA`, and, outside a trace, the checked pattern that they stand for.

    In the layout "csr", `rows` holds the pointers of a batch's stacked rows, or has the batch's
    axes as in PyTorch. In "coo" it holds each entry's row, after any batch coordinates along a
    first axis. "edges" is "coo" whose duplicates stay separate messages.
    """

    rows: Tensor
    columns: Tensor
    shape: Shape
    layout: str
    pattern: Pattern | None = None


def given_indices(rows: Tensor, columns: Tensor, shape: Shape, layout: str) -> Indices:
    """Indices from the caller's tensors, which may have changed since the last call."""
    pattern = None if is_traced() else pattern_from(rows, columns, shape, layout)
    return Indices(rows, columns, shape, layout, pattern)


def torch_indices(sparse: Tensor) -> Indices:
    tensors, shape = index_tensors(sparse, "A"), tuple(sparse.shape)[: -sparse.dense_dim() or None]
    if not sparse.is_sparse:
        return given_indices(tensors[0], tensors[1], shape, "csr")
    *rows, columns = tensors[0].unbind()
    return given_indices(rows[0] if len(rows) == 1 else tensors[0][:-1], columns, shape, "coo")


def lent_indices(pattern: Pattern, coo_layout: str = "coo") -> Indices:
    """Indices whose tensors share the memory of `pattern`."""
    if is_traced():
        return Indices(*_wrapped(pattern, coo_layout))
    with as_pytorch(pattern.device, borrowed=pattern):
        rows, columns, shape, layout = pattern.plan(_wrapped_for_good, coo_layout)
    return Indices(rows, columns, shape, layout, pattern)


def _wrapped(pattern: Pattern, coo_layout: str) -> tuple[Tensor, Tensor, Shape, str]:
    if isinstance(pattern, CSRPattern):
        return lent(pattern.csr.indptr), lent(pattern.csr.indices), pattern.sparse_shape, "csr"
    *rows, columns = map(lent, pattern.coordinates())
    stacked = rows[0] if len(rows) == 1 else torch.stack(rows)
    return stacked, columns, pattern.sparse_shape, coo_layout


# Tensors made in inference mode could not serve a later training step.
_wrapped_for_good = torch.inference_mode(False)(_wrapped)


def lent(array: Array) -> Tensor:
    """A tensor in the memory of `array`, made in a way that `torch.compile` can trace."""
    if not torch.compiler.is_dynamo_compiling():
        with as_pytorch(device_of(array), borrowed=array):
            return tensor_of(array)
    if torch.compiler.is_exporting():
        # PyTorch would save the wrong contents for NumPy's arrays, and say nothing.
        raise RuntimeError("a model that holds an msparse tensor is exported with strict=False")
    return torch.from_numpy(array)


def must_run_eagerly(A: object) -> bool:
    """Whether `torch.compile` is running and should leave a product of `A` to eager code.

    It fails on NumPy's arrays in inference mode and on read-only ones. Traced code can detect
    neither case, so a product is traced only if the caller demands a single graph.
    """
    if torch.compiler.is_dynamo_compiling():
        return not (isinstance(A, Sparse) and _needs_one_graph())
    # The compiler skips a call that has a sparse torch tensor, but would try its inner calls.
    return bool(torch._C._dynamo.eval_frame.get_eval_frame_callback())


def _needs_one_graph() -> bool:
    return torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().one_graph


# This is `torch.compiler.assume_constant_result`, without its slow import of the compiler.
vars(_needs_one_graph)["_dynamo_marked_constant"] = True


def pattern_from(rows: Tensor, columns: Tensor, shape: Shape, layout: str) -> Pattern:
    tensors, options = (columns, rows), (shape, layout == "csr")
    return remembered((_checked, options), tensors, lambda: _checked(*tensors, *options))


def _checked(columns: Tensor, rows: Tensor, shape: Shape, is_csr: bool) -> Pattern:
    stored = (columns.numel(),)
    if not is_csr:
        coordinates = torch.vstack([rows, columns])
        return checked_coo(array_of(coordinates, "A"), shape, stored, by_axis=True)
    arrays = [array_of(each.reshape(-1), "A") for each in (rows, columns)]
    if rows.ndim > 1:
        return checked_csr(*arrays, shape, stored)
    stacked = checked_csr(*arrays, (math.prod(shape[:-1]), shape[-1]), stored)
    return CSRPattern(stacked.csr, shape, len(shape), stacked.index_dtype)
