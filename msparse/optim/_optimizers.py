"""The optimizers: their arguments, their groups of parameters, and the checks before a step."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeAlias, TypeVar, cast

from msparse._core.autograd.grad_mode import enable_grad, no_grad
from msparse._core.autograd.views import prepare_write
from msparse._core.handles import Dense, Sparse, SparseTensor, Tensor
from msparse._core.scoping import scoped
from msparse._dense.optimizing import rules
from msparse._dense.optimizing.rules import Rule
from msparse._dense.optimizing.stepping import State, restored, saved, take_step
from msparse._tensors.sparse.classes import RowTensor

_Loss = TypeVar("_Loss")
Parameter: TypeAlias = Tensor | SparseTensor
Parameters: TypeAlias = Iterable[Parameter] | Iterable[dict[str, Any]]


class Optimizer:
    _RULE: type[Rule]

    def __init__(self, params: Parameters, defaults: Rule) -> None:
        given = _as_tuple(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        self._groups = tuple(_completed(group, defaults) for group in groups)
        _check_parameters([parameter for group in self._groups for parameter in group["params"]])
        self._states = {
            parameter: State.new(_values_of(parameter), rule)
            for parameter, rule in self._with_rules()
        }
        self._locks: dict[int, threading.RLock] = {}

    @property
    def param_groups(self) -> tuple[dict[str, Any], ...]:
        """A dict for each group, of its `"params"` and of the options, which may be changed."""
        return self._groups

    def step(self, closure: Callable[[], _Loss] | None = None) -> _Loss | None:
        """Update each parameter with a `grad`. Call any `closure` first, and return its loss."""
        with enable_grad():
            loss = None if closure is None else closure()
        with self._lock():
            steps = []
            for position, (parameter, rule) in enumerate(self._with_rules()):
                values = _values_of(parameter)
                if (gradient := values.grad) is not None:
                    _require_writable(values, position)
                    steps.append((values, gradient, self._states[parameter], rule))
            for step in steps:  # only now, so that a refusal changes nothing
                take_step(*step)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop each parameter's `grad`, or without `set_to_none` make it zero."""
        for values in map(_values_of, self._states):
            if set_to_none:
                values.grad = None
            elif (gradient := values.grad) is not None:
                values.grad = _zeroed(gradient)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the options and the running sums, as plain data that holds no parameter.

        As in PyTorch, `"param_groups"` numbers the parameters, and `"state"` has a dict for each
        one that has running sums. They are NumPy arrays, wherever the parameters lie.

        Examples:
            >>> import msparse as ms
            >>> w = ms.tensor([1.0, 2.0], requires_grad=True)
            >>> optimizer = ms.optim.SGD([w], lr=0.25, momentum=0.5)
            >>> (w * w).sum().backward()
            >>> optimizer.step()
            >>> optimizer.state_dict()["state"]
            {0: {'step': 1, 'momentum_buffer': array([2., 4.], dtype=float32)}}
        """
        with self._lock():
            sums = {
                number: saved(_values_of(parameter), state, rule)
                for number, (parameter, rule) in enumerate(self._with_rules())
                if (state := self._states[parameter]).moments
            }
        numbers = itertools.count()
        groups = [it | {"params": [next(numbers) for _ in it["params"]]} for it in self._groups]
        return {"state": sums, "param_groups": copy.deepcopy(groups)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the options and running sums of a `state_dict()`, or raise and change nothing.

        The parameters must have the same groups, order and shapes as when it was saved.
        """
        states, options = {}, []
        for group, given in zip(self._groups, _saved_groups(state_dict, self._groups), strict=True):
            if missing := sorted({it.name for it in dataclasses.fields(self._RULE)} - given.keys()):
                raise ValueError(f"state_dict is of another optimizer: it lacks {missing[0]}")
            rule = self._RULE.of(given)
            options.append(copy.deepcopy({key: given[key] for key in given if key != "params"}))
            for parameter, number in zip(group["params"], given["params"], strict=True):
                states[parameter] = _loaded(parameter, state_dict["state"], number, rule)
        with self._lock():
            self._states.update(states)
            for group, loaded in zip(self._groups, options, strict=True):
                group.update(loaded)

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, so that a pickle names no private class."""
        with self._lock():  # a step in another thread may replace the slots and the moments
            states = [(parameter, vars(it).copy()) for parameter, it in self._states.items()]
        return {"groups": self._groups, "states": states}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._groups, self._locks = state["groups"], {}
        self._states = {parameter: State(**fields) for parameter, fields in state["states"]}

    def __copy__(self) -> Self:
        """Two optimizers that share running sums must also share the count of their slots."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _lock(self) -> threading.RLock:
        """This process's lock. A forked child cannot use its parent's, which may be held."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _with_rules(self) -> list[tuple[Parameter, Rule]]:
        groups = [(group["params"], self._RULE.of(group)) for group in self._groups]
        return [(parameter, rule) for parameters, rule in groups for parameter in parameters]


def _saved_groups(
    state_dict: Mapping[str, Any], groups: tuple[dict[str, Any], ...]
) -> list[dict[str, Any]]:
    if not (isinstance(state_dict, Mapping) and {"state", "param_groups"} <= state_dict.keys()):
        raise TypeError('state_dict must be a dict with the keys "state" and "param_groups"')
    given, sums = state_dict["param_groups"], state_dict["state"]
    if not (isinstance(sums, Mapping) and all(isinstance(it, Mapping) for it in sums.values())):
        raise TypeError('the "state" of state_dict must map numbers of parameters to dicts')
    if not (isinstance(given, list | tuple) and all(map(_is_saved_group, given))):
        raise TypeError('the "param_groups" of state_dict must be dicts that list their "params"')
    found, wanted = ([len(group["params"]) for group in each] for each in (given, groups))
    if found != wanted:
        raise ValueError(f"state_dict has groups of {found} parameters, but these have {wanted}")
    if strays := sums.keys() - {it for group in given for it in group["params"]}:
        raise ValueError(f"state_dict has a state for {strays.pop()!r}, which no group lists")
    return list(given)


def _is_saved_group(group: object) -> bool:
    return isinstance(group, Mapping) and isinstance(group.get("params"), list | tuple)


def _loaded(parameter: Parameter, sums: Mapping[int, Any], number: int, rule: Rule) -> State:
    if not sums.get(number):
        return State.new(_values_of(parameter), rule)
    try:
        return restored(_values_of(parameter), sums[number], rule)
    except ValueError as error:
        raise ValueError(f"the state of parameter {number} does not fit: {error}") from None


def _require_writable(values: Tensor, position: int) -> None:
    try:
        with no_grad():
            prepare_write(values)
    except ValueError as error:
        raise ValueError(f"parameter {position} cannot be changed: {error}") from None


@scoped
def _zeroed(gradient: Tensor | RowTensor) -> Tensor | RowTensor:
    if isinstance(gradient, RowTensor):
        return RowTensor(gradient.indices[:0], gradient.values[:0], gradient.shape)
    return gradient.zero_()


def _values_of(parameter: Dense | Sparse) -> Tensor:
    """The tensor to update. It is not cached, as `requires_grad_` replaces sparse values."""
    return parameter._values if isinstance(parameter, Sparse) else cast(Tensor, parameter)


def _as_tuple(params: object) -> tuple[Any, ...]:
    if isinstance(params, Dense | Sparse | dict) or not isinstance(params, Iterable):
        raise TypeError(
            f"params must be a list of tensors or of dicts, not {type(params).__name__}"
        )
    return tuple(params)


def _completed(group: object, defaults: Rule) -> dict[str, Any]:
    if not isinstance(group, dict) or "params" not in group:
        raise TypeError('each group must be a dict with the key "params"')
    params = group["params"]
    listed = (params,) if isinstance(params, Dense | Sparse) else _as_tuple(params)
    return vars(defaults) | group | {"params": listed}


def _check_parameters(parameters: list[object]) -> None:
    if not parameters:
        raise ValueError("there is no parameter to optimize")
    positions: dict[int, int] = {}
    for position, parameter in enumerate(parameters):
        if not isinstance(parameter, Dense | Sparse):
            raise TypeError(
                f"parameter {position} must be a tensor, not {type(parameter).__name__}"
            )
        values = _values_of(parameter)
        if not values.is_leaf:
            raise ValueError(f"parameter {position} is no leaf: pass the tensors that it came from")
        if (first := positions.setdefault(id(values), position)) != position:
            raise ValueError(f"parameters {first} and {position} are the same tensor")


class SGD(Optimizer):
    """Gradient descent. Rows absent from a RowTensor gradient get no momentum step and no decay.

    Args:
        params: Leaf tensors, dense or sparse; or dicts of `"params"` and their own options.
        lr: The learning rate.
        momentum: The share of the last direction that is kept.
        dampening: The share of the gradient that is left out of the momentum.
        weight_decay: The multiple of a parameter that is added to its gradient.
        nesterov: Look ahead along the momentum. It needs `momentum`, and no `dampening`.
        maximize: Maximise the objective instead of minimising it.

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
    """Descent that divides each weight's step by the root of its summed squared gradients.

    Args:
        params, lr, weight_decay, maximize: As in `SGD`.
        lr_decay: After `t` steps, `lr` is divided by `1 + t * lr_decay`.
        initial_accumulator_value: The first value of each sum.
        eps: Added to the root, to avoid division by 0.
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
        params, lr, weight_decay, maximize: As in `SGD`.
        betas: The shares of the mean gradient and of its mean square that each step keeps.
        eps: Added to the root of the mean square, to avoid division by 0.
        amsgrad: Divide by the largest root so far.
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
