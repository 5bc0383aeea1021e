"""Spoil one argument of a valid call, which msparse must then refuse in its own words."""

import dis
import reprlib
from collections.abc import Sequence

from stress.calls import CALLS
from stress.inputs import Draw
from stress.mirror import require
from stress.promotion import DTYPES
from stress.runner import report_cases

_CLEAN_ERRORS = TypeError, ValueError, IndexError, RuntimeError, MemoryError


def malformed_call(draw: Draw) -> None:
    """The spoiled call must raise and change nothing, and the valid one must then work."""
    builder = draw.one_of(CALLS)
    draw.begin(builder.__name__)
    function, arguments = builder(draw)
    valid = {name: choices[0] for name, choices in arguments.items()}
    mistakes = [(name, wrong) for name, choices in arguments.items() for wrong in choices[1:]]
    name, wrong = draw.one_of(mistakes)
    draw.note(f"{name} is wrong:", wrong)
    try:
        result = function(*(valid | {name: wrong}).values())
    except _CLEAN_ERRORS as error:
        require(is_raised_by_msparse(error), "msparse let another's error through")
        require(len(str(error).split()) > 1, "the error says nothing")
    else:
        raise AssertionError(f"the call gave {reprlib.repr(result)}")
    draw.check_unchanged()
    draw.note("and now the valid call")
    function(*valid.values())


def is_raised_by_msparse(error: BaseException) -> bool:
    """Whether it comes from a `raise` statement of msparse's, not from Python, NumPy or Numba."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    frame = last.tb_frame
    instruction = dis.opname[frame.f_code.co_code[last.tb_lasti]]
    return instruction == "RAISE_VARARGS" and frame.f_globals["__name__"].startswith("msparse")


def run(
    *,
    count: int = 1000,
    first_seed: int = 0,
    dtypes: Sequence[str] = tuple(DTYPES),
    device: str = "cpu",
) -> int:
    return report_cases(malformed_call, range(first_seed, first_seed + count), dtypes, device)
