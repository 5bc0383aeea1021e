"""The members of the sparse tensors that concern gradients, which only their values have."""

from typing import Any, Self

from msparse._core.handles import Sparse, wrap, wrap_like
from msparse._core.scoping import scoped
from msparse._sparse.in_place import in_order_of


class SparseGradientMembers(Sparse):
    __slots__ = ()

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` computes a gradient for the values."""
        return self._values.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return this tensor. Others that share its values keep theirs.

        Args:
            requires_grad: Whether `backward` computes a gradient for the values.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()
            >>> A.requires_grad_().sum().backward()
            >>> A.grad.to_dense().tolist()
            [[1.0, 0.0], [1.0, 1.0]]
        """
        if requires_grad is not self.requires_grad:
            if not self._values.is_leaf:
                raise RuntimeError("only a leaf can stop requiring grad: use detach() on a result")
            self._values = self._values.detach().requires_grad_(requires_grad)
            self._values._is_stored = True
        return self

    @property
    def stop_gradient(self) -> bool:
        """Paddle's name for the opposite of `requires_grad`."""
        return not self.requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self.requires_grad_(not stop)

    @property
    def is_leaf(self) -> bool:
        """Whether the values are not the result of a recorded operation."""
        return self._values.is_leaf

    @property
    def grad(self) -> Self | None:
        """`values.grad` in this tensor's format and pattern, or None. Assign None to clear it."""
        gradient = self._values.grad
        if isinstance(gradient, Sparse):
            rows: Any = gradient
            gradient = rows.to_dense()
        return None if gradient is None else wrap_like(self, gradient)

    @grad.setter
    def grad(self, gradient: Self | None) -> None:
        if not isinstance(gradient, Sparse | None):
            raise ValueError("grad must be None, or have this pattern: make it with with_values")
        self._values.grad = None if gradient is None else in_order_of(self, gradient, "grad")

    def retain_grad(self) -> None:
        """Let `backward` fill `grad`, although this is not a leaf."""
        self._values.retain_grad()

    def detach(self) -> Self:
        """A tensor that shares this one's pattern and values, but not its history."""
        alias = wrap_like(self, self._values.detach())
        alias._optimized_mv = self._optimized_mv
        return alias

    @scoped
    def backward(self, gradient: Any = None, retain_graph: bool = False) -> None:
        """`values.backward`: add to the `grad` of each leaf that this tensor was computed from.

        Args:
            gradient: One for the values, or sparse with an equal pattern. By default, as in Paddle,
                it is all ones: the gradient of the sum, or of its real part.
            retain_graph: Keep the graph for another call, instead of freeing it.

        Examples:
            >>> import msparse as ms
            >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr().requires_grad_()
            >>> (A * A).backward()
            >>> A.grad.values.tolist()
            [2.0, 4.0, 6.0]
        """
        if isinstance(gradient, Sparse):
            gradient = in_order_of(self, gradient, "a sparse gradient")
        elif gradient is None:
            gradient = wrap(self._pattern.kernels.xp.ones_like(self._values._array))
        self._values.backward(gradient, retain_graph)
