"""What the optimizers share: their groups of parameters, and the checks before a step."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from msparse._core.autograd.grad_mode import enable_grad, no_grad
from msparse._core.autograd.views import prepare_write
from msparse._core.handles import Dense, Sparse, SparseTensor, Tensor
from msparse._core.scoping import scoped
from msparse._dense.optimizing.rules import Rule
from msparse._dense.optimizing.stepping import State, take_step
from msparse._tensors.sparse.row import RowTensor

Parameters: TypeAlias = "Iterable[Tensor | SparseTensor] | Iterable[dict[str, Any]]"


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

    @property
    def param_groups(self) -> tuple[dict[str, Any], ...]:
        """A dict for each group, of its `"params"` and of the options, which may be changed."""
        return self._groups

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Change each parameter that has a `grad`. First call any `closure`, for the result."""
        with enable_grad():
            loss = None if closure is None else closure()
        steps = []
        for position, (parameter, rule) in enumerate(self._with_rules()):
            if (values := _values_of(parameter)).grad is not None:
                _require_writable(values, position)
                steps.append((values, values.grad, self._states[parameter], rule))
        for step in steps:  # only now, so that a refusal changes nothing
            take_step(*step)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop each parameter's `grad`, or without `set_to_none` make it zero."""
        for values in map(_values_of, self._states):
            if set_to_none:
                values.grad = None
            elif values.grad is not None:
                values.grad = _zeroed(values.grad)

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, so that a pickle names no private class."""
        return {"groups": self._groups, "states": [(p, vars(it)) for p, it in self._states.items()]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._groups = state["groups"]
        self._states = {parameter: State(**fields) for parameter, fields in state["states"]}

    def _with_rules(self) -> list[tuple[Any, Rule]]:
        rules = [(group["params"], self._RULE.of(group)) for group in self._groups]
        return [(parameter, rule) for parameters, rule in rules for parameter in parameters]


def _require_writable(values: Tensor, position: int) -> None:
    try:
        with no_grad():
            prepare_write(values)
    except ValueError as error:
        raise ValueError(f"parameter {position} cannot be changed: {error}") from None


@scoped
def _zeroed(gradient: Any) -> Any:
    if isinstance(gradient, RowTensor):
        return RowTensor(gradient.indices[:0], gradient.values[:0], gradient.shape)
    return gradient.zero_()


def _values_of(parameter: Any) -> Tensor:
    """Asked anew each time, as `requires_grad_` gives a sparse tensor other values."""
    return parameter._values if isinstance(parameter, Sparse) else parameter


def _as_tuple(params: Any) -> tuple[Any, ...]:
    if isinstance(params, Dense | Sparse | dict) or not isinstance(params, Iterable):
        raise TypeError(
            f"params must be a list of tensors or of dicts, not {type(params).__name__}"
        )
    return tuple(params)


def _completed(group: Any, defaults: Rule) -> dict[str, Any]:
    if not isinstance(group, dict) or "params" not in group:
        raise TypeError('each group must be a dict with the key "params"')
    params = group["params"]
    listed = (params,) if isinstance(params, Dense | Sparse) else _as_tuple(params)
    return vars(defaults) | group | {"params": listed}


def _check_parameters(parameters: list[Any]) -> None:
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
