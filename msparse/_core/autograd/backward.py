"""The backward pass. It knows no particular operation, and does not recurse."""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, Shape
from msparse._base.csr_index import CSRIndex
from msparse._base.dtypes import arithmetic_dtype, widest_dtype
from msparse._core.autograd.graph import JOINT_RULES, Edge, Node
from msparse._core.autograd.row_gradients import append_rows
from msparse._core.autograd.views import note_write
from msparse._core.backends import in_dtype, kernels_for, kernels_of, working_on
from msparse._core.handles import Dense, wrap
from msparse._core.patterns.coordinates import group
from msparse.kernels_cpu.sharing import elementwise, is_large

_MOST_REPEATED_ELEMENTS = 1 << 22

_adding_to_grads = threading.RLock()  # threads may share a leaf
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_adding_to_grads.acquire,
        after_in_parent=_adding_to_grads.release,
        after_in_child=_adding_to_grads.release,
    )


class Rows(NamedTuple):
    """What a rule returns for a gradient that is zero outside some rows, which may repeat."""

    indices: Array
    values: Array


class Part(NamedTuple):
    """What a rule returns for a gradient that is zero outside the view `array[key]`."""

    key: object
    values: Array


class _Sum:
    """The gradients that have reached a node so far."""

    __slots__ = ("awaited", "dense", "edges", "is_owned", "node", "rows")

    def __init__(self, node: Node) -> None:
        if (edges := node.edges) is None:
            raise RuntimeError(
                "an earlier backward() freed this graph: pass it retain_graph=True to go again"
            )
        self.node = node
        self.edges = edges  # read once, as another thread's pass may free them
        self.awaited = 0  # edges that have yet to bring their gradient
        self.dense: Array | None = None
        self.is_owned = False  # whether nothing else can see `dense`
        self.rows: list[Rows] = []

    def add(self, gradient: Array | Rows | Part, is_owned: bool) -> None:
        if isinstance(gradient, Rows):
            self.rows.append(gradient)
        elif isinstance(gradient, Part):
            part = self.owned_array()[gradient.key]
            part += gradient.values
        elif self.dense is None:
            self.dense, self.is_owned = gradient, is_owned
        elif self.is_owned:
            _add_into(self.dense, gradient)
        else:
            xp = kernels_for(self.node.device).xp
            self.dense, self.is_owned = xp.asarray(elementwise(xp.add, self.dense, gradient)), True

    def joined_rows(self) -> Rows:
        xp = kernels_for(self.node.device).xp
        return Rows(*(xp.concatenate(parts) for parts in zip(*self.rows, strict=True)))

    def owned_array(self) -> Array:
        if self.dense is None:
            self.dense = kernels_for(self.node.device).zeros(self.node.shape, self.node.dtype)
        elif not self.is_owned:
            self.dense = kernels_for(self.node.device).cast(self.dense, self.node.dtype)
        self.is_owned = True
        if self.rows:
            add_rows(self.dense, self.joined_rows())
            self.rows = []
        return self.dense

    def array(self) -> Array:
        return self.owned_array() if self.rows else self.dense


class _Crossing(NamedTuple):
    """An edge, with the sums at its result and at its operand."""

    edge: Edge
    outer: _Sum
    inner: _Sum


def _add_into(total: Array, gradient: Array) -> None:
    if is_large(total):
        elementwise(np.add, total, gradient, out=total)
    else:
        total += gradient


def add_rows(array: Array, rows: Rows) -> None:
    """`array[indices] += values`, where repeated rows add up in a fixed order."""
    if rows.values.size:
        kernels = kernels_of(array)
        (distinct,), order, offsets = group([rows.indices], array.shape[:1])
        dtype = arithmetic_dtype(rows.values.dtype)
        addends = rows.values.reshape(len(order), -1).astype(dtype, copy=False)
        sums = kernels.row_sums(CSRIndex(offsets, order, len(order)), addends, order, dtype)
        array[distinct] += sums.reshape(len(distinct), *array.shape[1:])


def backward(root: Node, gradient: Array, retain_graph: bool) -> None:
    """Add to the `grad` of every leaf behind `root`. If this raises, none has changed."""
    sums = _sums_behind(root)
    sums[root].add(_conjugated(gradient), is_owned=False)
    ready, kept = [root], []
    postponed: dict[Hashable, list[_Crossing]] = defaultdict(list)

    def arrive(inner: _Sum) -> None:
        inner.awaited -= 1
        if not inner.awaited:
            ready.append(inner.node)

    while ready:
        node = ready.pop()
        total = sums.pop(node)
        if node.keeps_grad:
            kept.append(total)
        edges, total.edges = total.edges, []  # a kept sum must not hold their saved arrays
        for edge in edges:
            inner = sums[edge.source]
            if edge.rule in JOINT_RULES:
                kind = edge.rule, id(node.device), node.dtype
                postponed[kind].append(_Crossing(edge, total, inner))
            else:
                _follow(edge, total, inner)
                arrive(inner)
        if node.edges and not retain_graph:
            node.edges = None
        if not ready:  # no more edges can join those that wait
            while postponed:
                for batch in _batches(postponed.popitem()[1]):
                    _follow_jointly(batch)
                    for _, _, inner in batch:
                        arrive(inner)
    with _adding_to_grads:
        for total in kept:
            with working_on(total.node.device):
                _keep(total)


def _sums_behind(root: Node) -> dict[Node, _Sum]:
    """An empty sum for each node that `root` leads to. Raises if a saved tensor has changed."""
    sums = {root: _Sum(root)}
    unvisited = [sums[root]]
    while unvisited:
        for edge in unvisited.pop().edges:
            for version, writes in edge.versions:
                if version.writes != writes:
                    raise RuntimeError(
                        "a tensor that the gradient needs was changed in place after it was used"
                    )
            if (inner := sums.get(edge.source)) is None:
                inner = sums[edge.source] = _Sum(edge.source)
                unvisited.append(inner)
            inner.awaited += 1
    return sums


def _follow(edge: Edge, outer: _Sum, inner: _Sum) -> None:
    """Apply the edge's rule to the result's sum, and add the gradient to the operand's."""
    with working_on(outer.node.device):
        incoming = outer.array()
        gradient = edge.rule(incoming, *edge.arguments)
    with working_on(inner.node.device):
        if isinstance(gradient, (Rows, Part)):
            outer.is_owned = False
            inner.add(gradient, is_owned=False)
            return
        gradient = _fitted(gradient, inner.node)
        kernels, is_one_device = kernels_of(gradient), outer.node.device is inner.node.device
        is_shared = is_one_device and kernels.may_overlap(gradient, incoming)
        outer.is_owned &= not is_shared
        # A broadcast view is read-only even if it is contiguous.
        is_plain = kernels.is_contiguous(gradient) and kernels.is_writable(gradient)
        inner.add(gradient, is_plain and not is_shared)


def _batches(crossings: list[_Crossing]) -> Iterator[list[_Crossing]]:
    """Split the crossings so that no batch holds too many gradients for the same operands."""
    start, repeated, reached = 0, 0, set()
    for position, (_, _, inner) in enumerate(crossings):
        if inner in reached:
            repeated += math.prod(inner.node.shape)
            if repeated > _MOST_REPEATED_ELEMENTS:
                yield crossings[start:position]
                start, repeated = position, 0
        reached.add(inner)
    yield crossings[start:]


def _follow_jointly(crossings: list[_Crossing]) -> None:
    edges, outers, inners = zip(*crossings, strict=True)
    arguments = map(list, zip(*[edge.arguments for edge in edges], strict=True))
    with working_on(outers[0].node.device):
        gradients = edges[0].rule([outer.array() for outer in outers], *arguments)
        for gradient, inner in zip(gradients, inners, strict=True):
            inner.add(in_dtype(gradient, inner.node.dtype), is_owned=True)


def _fitted(gradient: Array, node: Node) -> Array:
    """Undo the broadcasting and the casting of an operand."""
    kernels = kernels_for(node.device)
    gradient = kernels.xp.asarray(gradient)
    if gradient.shape != node.shape:
        gradient = _summed_to(gradient, node.shape)
    return gradient if gradient.dtype == node.dtype else kernels.cast(gradient, node.dtype)


def _summed_to(gradient: Array, shape: Shape) -> Array:
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    pairs = enumerate(zip(gradient.shape, padded[len(padded) - gradient.ndim :], strict=True))
    axes = tuple(axis for axis, (found, wanted) in pairs if found != wanted)
    if axes:
        sums = kernels_of(gradient).total(gradient, axes, widest_dtype(gradient.dtype))
        gradient = sums.astype(gradient.dtype, copy=False)
    return gradient.reshape(shape)


def _conjugated(array: Array) -> Array:
    return kernels_of(array).xp.asarray(array.conj()) if array.dtype.kind == "c" else array


def _keep(total: _Sum) -> None:
    """Add a finished sum to its node's `grad`."""
    node, earlier = total.node, total.node.grad
    if total.dense is None and not isinstance(earlier, Dense):
        indices, values = total.joined_rows()
        append_rows(node, indices, _conjugated(values))
    elif isinstance(earlier, Dense):
        if total.dense is None:
            indices, values = total.joined_rows()
            add_rows(earlier._array, Rows(indices, _conjugated(values)))
        else:
            _add_into(earlier._array, _conjugated(total.array()))
        note_write(earlier)
    else:
        if earlier is not None:
            (indices,) = earlier._pattern.coordinates()
            total.rows.insert(0, Rows(indices, _conjugated(earlier._values._array)))
        node.grad, node.row_buffer = wrap(_conjugated(total.owned_array())), None
