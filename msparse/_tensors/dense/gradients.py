"""The members of `Tensor` that concern gradients."""

from typing import Any, Self

from msparse._core.autograd.backward import backward
from msparse._core.autograd.graph import Node, node_of, set_requires_grad
from msparse._core.autograd.views import detached
from msparse._core.backends import device_of, kernels_of, require_device
from msparse._core.handles import Dense, Sparse, Tensor
from msparse._core.operands import as_dense
from msparse._core.patterns.pattern import RowPattern
from msparse._core.scoping import scoped


class GradientMembers(Dense):
    __slots__ = ()

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` computes a gradient for this tensor. It can be set on a leaf."""
        return node_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        set_requires_grad(self, wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return this tensor.

        Args:
            requires_grad: Whether `backward` computes a gradient for this tensor.

        Examples:
            >>> import msparse as ms
            >>> x = ms.ones(2).requires_grad_()
            >>> (3 * x).sum().backward()
            >>> x.grad.tolist()
            [3.0, 3.0]
        """
        set_requires_grad(self, requires_grad)
        return self

    @property
    def stop_gradient(self) -> bool:
        """Paddle's name for the opposite of `requires_grad`."""
        return not self.requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        set_requires_grad(self, not stop)

    @property
    def is_leaf(self) -> bool:
        """Whether this tensor is not the recorded result of an operation."""
        node = node_of(self)
        return node is None or node.is_leaf

    @property
    def grad(self) -> Any:
        """The gradients that `backward` has added up for a leaf, or None. Assign None to clear it.

        It is a RowTensor if all of them came through `index_select(..., sparse_grad=True)`.
        """
        node = node_of(self)
        return node and node.grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is not None:
            _check_assigned(gradient, self._node("has no grad to set"))
        if node := node_of(self):
            node.grad, node.row_buffer = gradient, None

    def retain_grad(self) -> None:
        """Let `backward` fill `grad`, although this is not a leaf."""
        self._node("has no grad to retain").keeps_grad = True

    def detach(self) -> "Tensor":
        """A tensor that shares this one's memory but not its history."""
        return detached(self)

    @scoped
    def backward(self, gradient: Any = None, retain_graph: bool = False) -> None:
        """Add the gradient of this tensor to the `grad` of each leaf that it was computed from.

        Args:
            gradient: The gradient of some scalar by this tensor, in its shape. It is needed unless
                the tensor is one real number.
            retain_graph: Keep the graph for another call, instead of freeing it.

        Examples:
            >>> import msparse as ms
            >>> x = ms.tensor([1.0, 2.0], requires_grad=True)
            >>> (x * x).sum().backward()
            >>> x.grad.tolist()
            [2.0, 4.0]
        """
        node, array = self._node("has nothing to differentiate"), self._array
        kernels = kernels_of(array)
        if gradient is None:
            if array.size != 1 or array.dtype.kind == "c":
                raise RuntimeError(
                    "backward() needs a gradient unless the tensor is one real number, "
                    f"but this is {array.dtype} of shape {array.shape}"
                )
            seed = kernels.xp.ones(array.shape, array.dtype)
        else:
            seed = as_dense(gradient, "the gradient", device_of(array), array.dtype)._array
            if seed.shape != array.shape:
                raise ValueError(f"the gradient has shape {seed.shape}, not {array.shape}")
        if seed.dtype != array.dtype:
            seed = kernels.cast(seed, array.dtype)
        backward(node, seed, retain_graph)

    def _node(self, consequence: str) -> Node:
        if (node := node_of(self)) is None:
            raise RuntimeError(f"this tensor does not require grad, so it {consequence}")
        return node


def _check_assigned(gradient: Any, node: Node) -> None:
    is_rows = isinstance(gradient, Sparse) and isinstance(gradient._pattern, RowPattern)
    if not (is_rows or isinstance(gradient, Dense)):
        raise TypeError(
            f"grad must be a Tensor, a RowTensor or None, not {type(gradient).__name__}"
        )
    tensor: Any = gradient
    require_device((tensor._values if is_rows else tensor)._array, node.device, "grad")
    if tensor.dtype != node.dtype:
        raise TypeError(f"grad must have dtype {node.dtype}, not {tensor.dtype}")
    if tensor.shape != node.shape:
        raise ValueError(f"grad must have shape {node.shape}, not {tensor.shape}")
