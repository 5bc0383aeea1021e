"""A parameter's running sums as plain data, and back. Loading checks all that a step trusts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from msparse._base.arrays import Array, Shape, position_dtype
from msparse._base.dtypes import arithmetic_dtype, int64
from msparse._core.backends import contiguous_in, device_of, kernels_of, to_host, transfer
from msparse._core.construction import as_input, filled
from msparse._core.handles import Dense, wrap
from msparse._core.patterns.validation import checked_rows
from msparse._core.scoping import scoped
from msparse._dense.optimizing.rules import Rule
from msparse._dense.optimizing.stepping import State, as_real_matrix


@scoped
def saved(parameter: Dense, state: State, rule: Rule) -> dict[str, Any]:
    """NumPy copies in the parameter's shape, or with only the rows that "rows" lists."""
    array, shape = parameter._array, parameter._array.shape
    plain: dict[str, Any] = {"step": state.steps}
    moments = {name: moment._array for name, moment in state.moments.items()}
    if state.slots is None:
        moments = {name: moment.copy() for name, moment in moments.items()}
    else:
        rows = kernels_of(array).xp.flatnonzero(state.slots._array)
        moments = {name: moment[state.slots._array[rows]] for name, moment in moments.items()}
        plain["rows"], shape = to_host(rows), (len(rows), *shape[1:])
    for name, moment in moments.items():
        numbers = to_host(moment).view(arithmetic_dtype(array.dtype))
        plain[rule.SAVED_NAMES[name]] = numbers.reshape(shape)
    return plain


@scoped
def restored(parameter: Dense, plain: Mapping[str, Any], rule: Rule) -> State:
    """The reverse of `saved`, on the parameter's device. It shares nothing with `plain`."""
    if unknown := plain.keys() - {"step", "rows", *rule.SAVED_NAMES.values()}:
        raise ValueError(f"{type(rule).__name__} keeps no {unknown.pop()!r}")
    array, kernels, shape = parameter._array, kernels_of(parameter._array), parameter._array.shape
    state = State(None, steps=_step_count(plain.get("step", 1)))  # PyTorch's SGD counts none
    if "rows" in plain:
        rows = _checked_rows(plain["rows"], array)
        state.slots = filled(shape[:1], 0, position_dtype(len(array) + 1), device_of(array))
        state.slots_of(rows)
        shape = len(rows), *shape[1:]
    first_slot, row_count = int(state.slots is not None), len(array) if array.ndim else 1
    for name, key in rule.SAVED_NAMES.items():
        if key in plain:
            matrix = _checked_matrix(plain[key], key, shape, array)
            moment = kernels.zeros((first_slot + row_count, matrix.shape[1]), matrix.dtype)
            moment[first_slot : first_slot + len(matrix)] = matrix
            state.moments[name] = wrap(moment)
    return state


def _checked_matrix(data: Any, key: str, shape: Shape, parameter: Array) -> Array:
    given = _beside(parameter, data, key)
    if given.shape != shape:
        raise ValueError(f"{key} must have shape {shape}, not {given.shape}")
    if (given.dtype.kind == "c") != (parameter.dtype.kind == "c"):
        raise ValueError(f"{key} is {given.dtype}, but the parameter is {parameter.dtype}")
    numbers = contiguous_in(given, arithmetic_dtype(parameter.dtype))
    return as_real_matrix(numbers.reshape(shape or (1,)))


def _step_count(step: Any) -> int:
    count = np.asarray(step).item()  # PyTorch counts in a tensor of floats
    if not (isinstance(count, int | float) and count >= 0 and count % 1 == 0):
        raise ValueError(f"step must be a whole number of at least 0, not {step!r}")
    return int(count)


def _checked_rows(data: Any, table: Array) -> Array:
    rows = _beside(table, data, "rows")
    pattern = checked_rows(rows, table.shape[:1], rows.shape)
    if not pattern.is_canonical:
        raise ValueError("rows must be sorted and distinct")
    return rows.astype(int64)


def _beside(array: Array, data: Any, what: str) -> Array:
    return transfer(as_input(data, what)._array, device_of(array))
