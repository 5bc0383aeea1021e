"""Apply random chains of operations to sparse tensors, and compare each step with dense NumPy."""

from collections.abc import Sequence

from stress.inputs import Draw
from stress.large import large_chain
from stress.mirror import Mirror, any_sparse, check_sparse
from stress.promotion import DTYPES
from stress.runner import report_cases
from stress.steps import STEPS
from stress.steps.conversions import with_values

_RANKS = (1, *[2] * 9, 3, 3, 3, 4)
_LENGTHS = (2, 2, 2, 2, 2, 3, 3, 3, 4, 5)
_LARGEST_EXACT = 30  # sums of products of such numbers are exact in float32, and finite in float16


def chain(draw: Draw) -> None:
    """Build a tensor, and take two to five steps from it."""
    draw.begin("construct")
    a = first = any_sparse(draw, draw.extents(draw.one_of(_RANKS)), draw.dtype())
    for _ in range(draw.one_of(_LENGTHS)):
        while not (step := draw.one_of(STEPS)).applies_to(a):
            pass
        draw.begin(step.action.__name__)
        if result := step.action(draw, a):
            first = result if result.tensor is first.tensor else first
            a = _kept_small(draw, result)
    draw.check_unchanged()
    if draw.chance(0.2):  # its indices too, which take longer to read
        check_sparse(
            draw, first.tensor, first.dense, first.stored, first.format, is_canonical=False
        )


def _kept_small(draw: Draw, a: Mirror) -> Mirror:
    if max(map(abs, a.dense.ravel().tolist()), default=0) > _LARGEST_EXACT:
        draw.note("with_values, to keep the numbers small")
        return with_values(draw, a) or a
    return a


def run(
    *,
    count: int = 1000,
    first_seed: int = 0,
    dtypes: Sequence[str] = tuple(DTYPES),
    device: str = "cpu",
    large: bool = False,
) -> int:
    seeds = range(first_seed, first_seed + count)
    return report_cases(large_chain if large else chain, seeds, dtypes, device)
