"""Recording how tensors were computed, so that `backward` can retrace it.

An operation computes its result and then, if `is_recording`, calls `record` with an *edge* for
each operand: `(operand, rule, *arguments)`. Backward calls `rule(gradient, *arguments)` on raw
arrays. Tensors among the arguments arrive as their arrays, checked against in-place changes, or as
copies if their memory is another library's.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from msparse._base.arrays import Array, DType, Shape
from msparse._base.devices import Device
from msparse._core.backends import device_of, working_on
from msparse._core.handles import Dense, SparseTensor, Tensor

if TYPE_CHECKING:
    from msparse._core.autograd.row_gradients import RowBuffer
    from msparse._core.autograd.views import View

Rule: TypeAlias = Callable[..., Any]  # gives an array, `Rows` or a `Part`
_Rule = TypeVar("_Rule", bound=Rule)
_Tensor = TypeVar("_Tensor", bound=Dense)

RULES: dict[Rule, str] = {}
JOINT_RULES: set[Rule] = set()


class _Mode(threading.local):
    is_enabled = True


mode = _Mode()


def gradient_rule(rule: _Rule, name: str | None = None) -> _Rule:
    """Declare a rule, which the tests then require a finite-difference case for.

    It returns a new array or a view of the gradient, and changes neither. Backward undoes any
    broadcasting and casting. Complex gradients travel conjugated, so the rule of a holomorphic
    function just multiplies by its derivative.
    """
    RULES[rule] = name or f"{rule.__module__.rpartition('.')[2]}.{rule.__name__}"
    return rule


def joint_rule(rule: _Rule) -> _Rule:
    """Declare a rule that serves many edges in one call, for which backward gathers them.

    It takes a list of gradients, all of one dtype and device, and a list for each argument. It
    returns a list of new arrays, each in its operand's shape.
    """
    JOINT_RULES.add(rule)
    return gradient_rule(rule)


class Version:
    """Counts the in-place writes to some memory. All views of that memory share one."""

    __slots__ = ("writes",)

    def __init__(self) -> None:
        self.writes = 0


class Borrowed(Version):
    """The version of an operand that came as another library's array, whose writes go uncounted."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class Edge:
    """Leads from a result back to an operand, its `source`."""

    source: "Node"
    rule: Rule
    arguments: list[object]
    versions: list[tuple[Version, int]]  # each saved tensor's version, and its count of writes then


class Node:
    """One value in the graph. A leaf has no edges, and a node that backward freed has None."""

    __slots__ = ("device", "dtype", "edges", "grad", "keeps_grad", "row_buffer", "shape")

    def __init__(self, array: Array, edges: list[Edge]) -> None:
        self.shape: Shape = array.shape
        self.dtype: DType = array.dtype
        self.device: Device = device_of(array)
        self.edges: list[Edge] | None = edges
        self.keeps_grad = not edges
        self.grad: Tensor | SparseTensor | None = None
        self.row_buffer: RowBuffer | None = None  # if `grad` is a RowTensor with room to grow

    @property
    def is_leaf(self) -> bool:
        return self.edges == []


class History:
    """What autograd knows of a tensor. Most tensors never need one."""

    __slots__ = ("node", "version", "view")

    def __init__(self, version: Version) -> None:
        self.version = version
        self.node: Node | None = None
        self.view: View | None = None  # if writes to another tensor can change this one


def history_of(tensor: Dense) -> History:
    if tensor._history is None:
        tensor._history = History(Version())
    return tensor._history


def node_of(operand: object) -> Node | None:
    """The node of anything that requires grad."""
    if not isinstance(operand, Dense) or (history := operand._history) is None:
        return None
    if history.view is not None:
        history.view.catch_up(operand)
    return history.node


def is_recording(*operands: object) -> bool:
    """Whether an operation on these has to call `record`."""
    for operand in operands:
        if isinstance(operand, Dense) and operand._history is not None and node_of(operand):
            return mode.is_enabled
    return False


def record(result: _Tensor, *edges: tuple[Any, ...]) -> _Tensor:
    """Link a new `result` to those of its operands that require grad. Integers have no gradient."""
    if mode.is_enabled and result._array.dtype.kind in "fc":
        linked = []
        for edge in edges:  # here and in `link`, a loop is cheaper than a comprehension
            if node := node_of(edge[0]):
                linked.append(link(node, *edge[1:]))
        if linked:
            history_of(result).node = Node(result._array, linked)
    return result


def link(source: Node, rule: Rule, *arguments: object) -> Edge:
    """An edge to `source`. It saves the arrays of any tensors among the arguments."""
    assert rule in RULES, f"{rule} is not declared with gradient_rule"
    unwrapped, versions = [], []
    for saved in arguments:
        if isinstance(saved, Dense):
            version = (saved._history or history_of(saved)).version
            saved = saved._array
            if type(version) is Borrowed:
                with working_on(device_of(saved)):
                    saved = saved.copy("K")
            else:
                versions.append((version, version.writes))
        unwrapped.append(saved)
    return Edge(source, rule, unwrapped, versions)


@gradient_rule
def unchanged(gradient: Array) -> Array:
    """The rule of copies, casts, broadcasts and sums of terms."""
    return gradient


@gradient_rule
def reshaped(gradient: Array, shape: Shape) -> Array:
    """The rule of anything that only changes the shape."""
    return gradient.reshape(shape)


def set_requires_grad(tensor: Dense, wanted: bool) -> None:
    """Make `tensor` a leaf of the graph, or stop it being one."""
    if not isinstance(wanted, bool):
        raise TypeError(f"requires_grad must be a bool, not {wanted!r}")
    node = node_of(tensor)
    if wanted and node is None:
        if tensor._array.dtype.kind not in "fc":
            raise RuntimeError(f"only floats can require grad, not {tensor._array.dtype}")
        history = history_of(tensor)
        history.node, history.view = Node(tensor._array, []), None
    elif node and not wanted:
        if not node.is_leaf:
            raise RuntimeError("only a leaf can stop requiring grad: use detach() on a result")
        history_of(tensor).node = None
