"""Cross entropy, composed of operations that have their own gradients."""

from __future__ import annotations

from typing import Literal

from msparse._base import dtypes
from msparse._base.shapes import as_integer
from msparse._core.construction import as_input
from msparse._core.handles import Operand, Tensor, wrap
from msparse._core.operands import as_dense
from msparse._core.scoping import scoped
from msparse._dense.pointwise import where
from msparse._dense.pointwise.promotion import as_real
from msparse._dense.shapes.subscripts import require_in_range


@scoped
def cross_entropy(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative logarithm of the probability that `softmax(input)` gives to `target`.

    Args:
        input: Scores of shape (C,) or (N, C, ...), for C classes.
        target: Class numbers, in that shape without C; or probabilities, in that shape.
        weight: A factor for each class. For class numbers, the mean is weighted by it.
        ignore_index: A class number whose samples count for nothing.
        reduction: `"mean"`, `"sum"`, or `"none"` for each sample's loss.
        label_smoothing: The share of the target that is spread over all classes.

    Examples:
        >>> import msparse as ms
        >>> ms.cross_entropy([[0.0, 200.0], [0.0, 200.0]], [0, 1], reduction="none").tolist()
        [200.0, 0.0]
    """
    scores = as_input(input)
    if scores.dtype.kind != "f":
        raise TypeError(f"cross_entropy needs scores that are real floats, not {scores.dtype}")
    axis = min(scores.ndim - 1, 1)
    if axis < 0 or not scores.shape[axis]:
        raise ValueError(
            f"input must have shape (C,) or (N, C, ...) with C > 0, not {scores.shape}"
        )
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    smoothing = as_real(label_smoothing, "label_smoothing")
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {smoothing}")
    ignored = as_integer(ignore_index, "ignore_index")
    logs = scores.log_softmax(axis, dtypes.arithmetic_dtype(scores.dtype))
    target, weight = _as_target(target, logs, axis), _as_weight(weight, logs, axis)

    if target.dtype.kind == "f":
        shares = target * (1 - smoothing) + smoothing / logs.shape[axis] if smoothing else target
        likelihoods = (_weighted(logs, weight, axis) * shares).sum(axis)
        total_weight: Tensor | int = likelihoods.numel()
    else:
        likelihoods, total_weight = _of_classes(logs, axis, target, weight, ignored, smoothing)
    losses = 0 - (likelihoods if reduction == "none" else likelihoods.sum())  # -x would give -0.0
    return (losses / total_weight if reduction == "mean" else losses).to(scores.dtype)


def _of_classes(
    logs: Tensor, axis: int, target: Tensor, weight: Tensor | None, ignored: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Each sample's weighted log-likelihood, and the sum of their weights."""
    counts = target != ignored
    classes = wrap(where(counts, target, 0)._array.astype(dtypes.int64, copy=False))
    try:
        require_in_range(classes._array, 0, logs.shape[axis])
    except IndexError as error:
        raise IndexError(f"target names a class that input lacks: {error}") from None
    likelihoods = where(counts, logs.gather(axis, classes.unsqueeze(axis)).squeeze(axis), 0)
    weights = counts
    if weight is not None:
        weights = where(counts, weight[classes], 0)
        likelihoods = likelihoods * weights
    if smoothing:
        spread = where(counts, _weighted(logs, weight, axis).mean(axis), 0)
        likelihoods = likelihoods * (1 - smoothing) + spread * smoothing
    return likelihoods, weights.sum()


def _weighted(logs: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    return logs if weight is None else logs * weight.reshape(-1, *[1] * (logs.ndim - axis - 1))


def _as_target(data: Operand | None, logs: Tensor, axis: int) -> Tensor:
    target = as_dense(data, "target", logs.device)
    if target.dtype.kind == "f" and target.shape == logs.shape:
        return as_dense(data, "target", logs.device, logs.dtype)
    if target.shape != (samples := logs.shape[:axis] + logs.shape[axis + 1 :]):
        raise ValueError(
            f"target must be class numbers of shape {samples} or float probabilities of shape "
            f"{logs.shape}, not {target.dtype} of shape {target.shape}"
        )
    if target.dtype.kind not in "iu":
        raise TypeError(f"class numbers in target must be integers, not {target.dtype}")
    return target


def _as_weight(data: Operand | None, logs: Tensor, axis: int) -> Tensor | None:
    if data is None:
        return None
    weight = as_dense(data, "weight", logs.device, logs.dtype)
    if weight.dtype.kind == "c":
        raise TypeError(f"weight must be real, not {weight.dtype}")
    if weight.shape != (logs.shape[axis],):
        raise ValueError(f"weight must have shape ({logs.shape[axis]},), not {weight.shape}")
    return weight
