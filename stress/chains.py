"""Apply random chains of operations to sparse tensors, and compare each step with dense NumPy."""

import sys

from stress.inputs import Draw
from stress.large import large_chain
from stress.mirror import Mirror, any_sparse, check_sparse
from stress.runner import make_parser, run_command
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


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--large",
        action="store_true",
        help="repeat products on 30,000 to 300,000 entries, and compare with SciPy",
    )
    options = parser.parse_args(arguments)
    return run_command(large_chain if options.large else chain, options)


if __name__ == "__main__":
    sys.exit(main())
