"""The optimizers' arguments."""

from msparse._dense.optimizing import rules
from msparse.optim._optimizer import Optimizer, Parameters


class SGD(Optimizer):
    """Gradient descent. Rows that a RowTensor gradient lacks neither coast nor decay.

    Args:
        params: Leaf tensors, dense or sparse; or dicts of `"params"` and their own options.
        lr: The learning rate.
        momentum: The share of the last direction that is kept.
        dampening: The share of the gradient that is left out of the momentum.
        weight_decay: The multiple of a parameter that is added to its gradient.
        nesterov: Look ahead along the momentum. It needs `momentum`, and no `dampening`.
        maximize: Go up the gradient.

    Examples:
        >>> import msparse as ms
        >>> w = ms.tensor([1.0, 2.0], requires_grad=True)
        >>> optimizer = ms.optim.SGD([w], lr=0.25)
        >>> (w * w).sum().backward()
        >>> optimizer.step()
        >>> w.tolist()
        [0.5, 1.0]
    """

    _RULE = rules.SGD

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, rules.SGD(lr, weight_decay, maximize, momentum, dampening, nesterov)
        )


class Adagrad(Optimizer):
    """Steps that shrink, for each number, with the root of the sum of its squared gradients.

    Args:
        params: Leaf tensors, dense or sparse; or dicts of `"params"` and their own options.
        lr: The learning rate.
        lr_decay: After `t` steps, `lr` is divided by `1 + t * lr_decay`.
        weight_decay: The multiple of a parameter that is added to its gradient.
        initial_accumulator_value: Where the sum starts.
        eps: It is added to the root.
        maximize: Go up the gradient.
    """

    _RULE = rules.Adagrad

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        rule = rules.Adagrad(lr, weight_decay, maximize, lr_decay, initial_accumulator_value, eps)
        super().__init__(params, rule)


class Adam(Optimizer):
    """PyTorch's `Adam` for a dense gradient, and its `SparseAdam` for a RowTensor.

    Args:
        params: Leaf tensors, dense or sparse; or dicts of `"params"` and their own options.
        lr: The learning rate.
        betas: The shares of the mean gradient and of its mean square that each step keeps.
        eps: It is added to the root of the mean square.
        weight_decay: The multiple of a parameter that is added to its gradient.
        amsgrad: Divide by the largest root so far.
        maximize: Go up the gradient.
        decoupled_weight_decay: Shrink the parameter by `lr * weight_decay` instead, as AdamW does.

    Examples:
        >>> import msparse as ms
        >>> table = ms.zeros(3, 2, requires_grad=True)
        >>> optimizer = ms.optim.Adam([table], lr=0.5, eps=0)
        >>> ms.index_select(table, 0, [2, 2], sparse_grad=True).sum().backward()
        >>> optimizer.step()
        >>> table.round(decimals=3).tolist()
        [[0.0, 0.0], [0.0, 0.0], [-0.5, -0.5]]
    """

    _RULE = rules.Adam

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        rule = rules.Adam(lr, weight_decay, maximize, betas, eps, amsgrad, decoupled_weight_decay)
        super().__init__(params, rule)
