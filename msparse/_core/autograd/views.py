"""Views and in-place writes. A write to either a view or its base changes the history of both."""

from collections.abc import Callable
from typing import TypeAlias, cast

from numpy import ndarray

from msparse._base import dtypes
from msparse._base.arrays import Array, Shape, overlaps_itself
from msparse._core.autograd.graph import (
    History,
    Node,
    Rule,
    gradient_rule,
    history_of,
    is_recording,
    link,
    mode,
    node_of,
    unchanged,
)
from msparse._core.backends import apart, device_of, kernels_of, require_device, working_on
from msparse._core.handles import Dense, Tensor, wrap

Selector: TypeAlias = Callable[[Array], Array]
# The selectors that lead from a base to a view, as a linked list: (earlier selectors, last one).
Path: TypeAlias = "tuple[Path, Selector] | None"


class View:
    """Says which part of `base` a tensor shows. The base is never a view itself.

    A view that `is_cut_off` was taken under `no_grad`, and shares no history with its base.
    """

    __slots__ = ("base", "base_node", "is_cut_off", "path")

    def __init__(self, base: Dense, base_node: Node | None, path: Path, is_cut_off: bool) -> None:
        self.base, self.base_node, self.path = base, base_node, path
        self.is_cut_off = is_cut_off

    def catch_up(self, tensor: Dense) -> None:
        """Derive the view's node afresh if its base has got a new one, or backward freed it."""
        base_node = (self.base._history or history_of(self.base)).node
        history = tensor._history or history_of(tensor)
        is_freed = history.node is not None and history.node.edges is None
        if (is_freed or base_node is not self.base_node) and not self.is_cut_off:
            self.base_node = base_node
            if base_node is None:
                history.node = None
            else:
                edge = link(base_node, _view_gradient, self.path, base_node.shape)
                _replace_node(history, Node(tensor._array, [edge]))


def view_of(tensor: Dense, select: Selector, rule: Rule, *arguments: object) -> Tensor:
    """`select(array)`, which shares memory with `tensor` and repeats none of its elements.

    `select` must pick the same elements from any array of this shape. `rule` is its gradient.
    """
    view, source = wrap(select(tensor._array)), tensor._history or history_of(tensor)
    history = view._history = History(source.version)
    outer = source.view
    node = source.node if outer is None else node_of(tensor)
    is_cut_off = node is not None and not mode.is_enabled
    if outer is None:
        history.view = View(tensor, node, (None, select), is_cut_off)
    else:
        base, path = outer.base, (outer.path, select)
        history.view = View(base, history_of(base).node, path, is_cut_off or outer.is_cut_off)
    if node and not is_cut_off:
        history.node = Node(view._array, [link(node, rule, *arguments)])
    return view


def detached(tensor: Dense) -> Tensor:
    """The same memory with no history. Backward still notices writes to it."""
    alias = wrap(tensor._array)
    alias._history = History(history_of(tensor).version)
    return alias


def prepare_write(target: Dense, *operands: object) -> bool:
    """Check that `target` may be changed in place, and say whether the change must be recorded.

    If not, write to its array and call `note_write`. If so, compute all of its new contents as a
    recorded tensor, from `before_write(target)` in place of `target`, and call `overwrite`.
    """
    is_recorded = prepare_assignment(target, *operands)
    if not target._array.flags.c_contiguous:
        require_own_elements(target._array, "this tensor")
    return is_recorded


def require_own_elements(array: Array, what: str) -> None:
    if overlaps_itself(array):
        raise ValueError(
            f"{what} is broadcast or overlaps itself, so several of its elements share their memory"
        )


def prepare_assignment(target: Dense, *operands: object) -> bool:
    """`prepare_write` for a part of `target`. The caller checks that part for overlaps."""
    array = target._array
    if not (
        array.flags.writeable if type(array) is ndarray else kernels_of(array).is_writable(array)
    ):
        raise ValueError("this tensor is read-only")
    if 0 in array.strides and _repeats_elements(array):
        raise ValueError("this tensor is broadcast, so several of its elements share their memory")
    for operand in (target, *operands):  # a loop here is cheaper than `is_recording`
        if isinstance(operand, Dense) and operand._history is not None:
            return _check_history(target, operands)
    return False


def _check_history(target: Dense, operands: tuple[object, ...]) -> bool:
    view = target._history and target._history.view
    if view and view.is_cut_off and is_recording(view.base, *operands):
        raise RuntimeError(
            "this view was taken under no_grad(), so it can be changed in place only there"
        )
    if not is_recording(target, *operands):
        return False
    if (node := history_of(view.base if view else target).node) and node.is_leaf:
        raise RuntimeError(
            "a leaf tensor that requires grad, or a view of one, cannot be changed in place: "
            "do that under no_grad()"
        )
    return target._array.dtype.kind in "fc"


def note_write(target: Dense) -> None:
    if target._history is not None:
        target._history.version.writes += 1


def before_write(target: Dense) -> Tensor:
    """A copy with the history of `target`, which rules can save while `target` changes."""
    copy = wrap(kernels_of(target._array).cast(target._array, target._array.dtype))
    history_of(copy).node = node_of(target)
    return copy


def overwrite(target: Dense, contents: Dense) -> None:
    """Give `target` the values and the history of `contents`, which broadcasts to it."""
    source, history = node_of(contents), history_of(target)
    base = history.view.base if history.view else target
    previous = history_of(base).node
    if history.view is None:
        edges = [link(source, unchanged)] if source else []
    else:
        edges = [link(source, _written_part_gradient, history.view.path)] if source else []
        edges += [link(previous, _unwritten_part_gradient, history.view.path)] if previous else []
    if previous and not edges:  # the new contents are constant, so the old ones get zeros
        edges = [link(previous, _unwritten_part_gradient, None)]
    target._array[...] = kernels_of(target._array).cast(contents._array, target._array.dtype)
    note_write(target)
    if edges:
        _replace_node(history_of(base), Node(base._array, edges))


def deliver(result: Tensor, out: object) -> Tensor:
    """`result`, or `out` filled with it. As in PyTorch, an empty `out` is resized."""
    if out is None:
        return result
    if not isinstance(out, Dense):
        raise TypeError(f"out must be a Tensor, not {type(out).__name__}")
    array, kernels = result._array, kernels_of(result._array)
    require_device(out._array, device_of(array), "out")
    if not dtypes.can_cast(array.dtype, out._array.dtype):
        raise TypeError(
            f"out has dtype {out._array.dtype}, which cannot hold a {array.dtype} result"
        )
    if is_recording(result, out):
        raise RuntimeError("out= cannot be used with tensors that require grad")
    is_fixed = out._array.size or hasattr(out, "_is_stored") or node_of(out)
    if out._array.shape != array.shape and is_fixed:
        raise ValueError(
            f"out has shape {out._array.shape}, but the result has shape {array.shape}"
        )
    with working_on(device_of(array)):
        if out._array.shape != array.shape:
            out._array, out._history = kernels.empty(array.shape, out._array.dtype), None
        prepare_write(out)
        out._array[...] = apart(array, out._array)
    note_write(out)
    return cast(Tensor, out)


def _replace_node(history: History, node: Node) -> None:
    """Give a tensor a new node, to which its `retain_grad` carries over."""
    previous, history.node = history.node, node
    if previous and previous.keeps_grad:
        node.keeps_grad, node.grad, previous.keeps_grad = True, previous.grad, False


def _repeats_elements(array: Array) -> bool:
    pairs = zip(array.shape, array.strides, strict=True)
    return array.size > 0 and any(extent > 1 and not stride for extent, stride in pairs)


def _follow(path: Path, array: Array) -> Array:
    selectors = []
    while path is not None:
        path, select = path
        selectors.append(select)
    for select in reversed(selectors):
        array = select(array)
    return array


def _write_along(path: Path, array: Array, values: Array | int) -> None:
    """Set the elements of a contiguous `array` that the view would look at."""
    kernels, view = kernels_of(array), _follow(path, array)
    if kernels.may_overlap(view, array):
        view[...] = values
    elif view.size:  # a reshape made a copy, because `array` is not laid out like the base
        positions = _follow(path, kernels.xp.arange(array.size).reshape(array.shape))
        array.reshape(-1)[positions] = values


@gradient_rule
def _view_gradient(gradient: Array, path: Path, base_shape: Shape) -> Array:
    spread = kernels_of(gradient).zeros(base_shape, gradient.dtype)
    _write_along(path, spread, gradient)
    return spread


@gradient_rule
def _written_part_gradient(gradient: Array, path: Path) -> Array:
    return _follow(path, gradient)


@gradient_rule
def _unwritten_part_gradient(gradient: Array, path: Path) -> Array:
    cleared = kernels_of(gradient).cast(gradient, gradient.dtype)
    _write_along(path, cleared, 0)
    return cleared
