"""Takes the libraries through each case in turns."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from tempfile import TemporaryDirectory

import scipy.sparse as sp
from tqdm import tqdm

from benchmarks import matrices
from benchmarks.harness import machine
from benchmarks.harness.processes import RemoteError, in_turns
from benchmarks.libraries import SUBJECT
from benchmarks.suite.checks import Expected, WrongResultError
from benchmarks.suite.operations import OPERATIONS, OPERATIONS_ON
from benchmarks.suite.results import Case, Timing, grouped
from benchmarks.suite.worker import Worker

SHORT_CALL = 0.05  # seconds; longer calls are sampled once a round, with no further warm-up
LONG_CALL = 0.3
VERY_LONG_CALL = 1.0  # such a call of a peer gets two rounds at most, and the better counts
HOPELESS = 5.0  # times the fastest peer
BEHIND_FASTEST_PEER = 2.0
BEHIND_OWN_LIBRARY = 1.3
BRIEF_ROUNDS = 2
FIRST_CALLS = ("mm", "mv", "mv-optimized", "mv-transposed", "spgemm", "mm-backward")


@dataclass(frozen=True)
class Settings:
    operations: list[str]
    dtypes: Sequence[str]
    columns: Sequence[int]
    threads: int
    rounds: int
    budget: float  # seconds for one call's samples in one round
    device: str = "cpu"


def list_cases(suite: matrices.Suite, settings: Settings) -> list[Case]:
    cases = []
    for key in settings.operations:
        operation = OPERATIONS_ON[settings.device][key]
        takes_width = operation.takes_width
        widths = list(filter(takes_width, settings.columns)) if takes_width else [None]
        choices = product(operation.own_suite or suite, settings.dtypes, widths)
        cases += [Case(key, *choice) for choice in choices]
    return cases


def measure_suite(
    suite: matrices.Suite, workers: list[Worker], settings: Settings
) -> Iterator[Case]:
    cases, operations = list_cases(suite, settings), OPERATIONS_ON[settings.device]
    with tqdm(total=len(cases), unit="case") as progress:
        for (name,), matrix_cases in grouped(cases, "matrix").items():
            pattern = (OPERATIONS[matrix_cases[0].operation].own_suite or suite)[name]()
            for (dtype,), dtype_cases in grouped(matrix_cases, "dtype").items():
                matrix = matrices.with_random_values(pattern, dtype)
                hand_out(matrix, workers)
                for family in families(dtype_cases):
                    progress.set_postfix_str(f"{family[0].operation}, {family[0].label}, {dtype}")
                    timed = [c for c in family if operations[c.operation].applies_to(matrix)]
                    if timed:
                        measure_family(timed, matrix, workers, settings)
                    yield from timed
                    progress.update(len(family))


def families(cases: list[Case]) -> list[list[Case]]:
    found: dict[tuple[str, int | None], list[Case]] = {}
    for case in cases:
        found.setdefault((OPERATIONS[case.operation].family, case.columns), []).append(case)
    return list(found.values())


def hand_out(matrix: sp.csr_array, workers: list[Worker]) -> None:
    """Sends the matrix to all workers at once, since a large one takes seconds to cross a pipe."""

    def send(worker: Worker) -> None:
        with worker.awake():
            worker.ask("set_matrix", matrix)

    for worker in workers:
        if worker.device == "cpu":  # CUDA's libraries alone would count as bloat
            worker.restart_if_bloated()
    with ThreadPoolExecutor() as pool:
        list(pool.map(send, workers))


def measure_family(
    cases: list[Case], matrix: sp.csr_array, workers: list[Worker], settings: Settings
) -> None:
    operation = OPERATIONS[cases[0].operation]
    expected = operation.expect(matrix, operation.operand_for(matrix, cases[0].columns))
    workers = [worker for worker in workers if operation.methods_of(worker.name)]
    workers.sort(key=lambda worker: worker.name == SUBJECT)
    rounds = min(settings.rounds, BRIEF_ROUNDS) if operation.is_brief else settings.rounds
    for number, worker in enumerate(in_turns(workers, rounds)):
        with turn(cases, worker):
            if number < len(workers):
                first_turn(cases, worker, expected, settings.budget)
            else:
                later_turn(cases, worker, settings.budget)
    for worker in workers:
        with turn(cases, worker):
            worker.ask("release")
    if operation.family == "mv":
        measure_bandwidth(cases, matrix, workers[0], settings)


def measure_bandwidth(
    cases: list[Case], matrix: sp.csr_array, worker: Worker, settings: Settings
) -> None:
    """Bandwidth drifts on a shared host, so it is measured beside each mv beyond the cache."""
    bandwidth = None
    if settings.device == "cuda":
        with turn(cases, worker):
            bandwidth = worker.ask("copy_bandwidth")
            worker.ask("release")
    elif cases[0].matrix in matrices.BEYOND_CACHE:
        bandwidth = machine.memory_bandwidth(settings.threads)
    arrays = matrix.data, matrix.indices, matrix.indptr
    mv_bytes = sum(array.nbytes for array in arrays) + sum(matrix.shape) * matrix.data.itemsize
    for case in cases:
        case.bandwidth, case.mv_bytes = bandwidth, mv_bytes


def fail(cases: Sequence[Case], failure: str) -> None:
    for case in cases:
        case.failures.append(failure)


@contextmanager
def turn(cases: Sequence[Case], worker: Worker) -> Iterator[None]:
    """Wakes the worker. A library that fails, for want of memory say, loses only this turn."""
    with worker.awake():
        try:
            yield
        except RemoteError as error:
            fail(cases, str(error))
            worker.ask("release")


def first_turn(cases: list[Case], worker: Worker, expected: Expected, budget: float) -> None:
    """Checks and times each of the library's calls. One that fails gets no time."""
    library = worker.name
    if not worker.ask("set_case", [case.operation for case in cases], cases[0].columns):
        return
    for call, method in worker.ask("prepare").items():
        served = [c for c in cases if method in OPERATIONS[c.operation].methods_of(library)]
        first_round = subject_first_round if library == SUBJECT else peer_first_round
        try:
            timing = Timing(library, call, [first_round(served, worker, call, expected, budget)])
        except WrongResultError as error:
            fail(served, f"{library}: wrong result: {error} (call: {call})")
        except RemoteError as error:
            fail(served, f"{error} (call: {call})")
        else:
            for case in served:
                case.timings.append(timing)
    worker.ask("end_turn")


def checked_seconds(worker: Worker, call: str, expected: Expected) -> float:
    seconds, fingerprint = worker.ask("run_once", call)
    expected.check(fingerprint, must_sort=worker.name == SUBJECT)
    return seconds


def peer_first_round(
    cases: list[Case], worker: Worker, call: str, expected: Expected, budget: float
) -> float:
    seconds = checked_seconds(worker, call, expected)
    # A peer has nothing to compile, so once a case's memory has been touched, the checked run of a
    # long call serves as this round's sample.
    if all(case.fastest_peer for case in cases):
        hopeless = HOPELESS * max(case.fastest_peer.seconds for case in cases)
        if seconds >= min(LONG_CALL, max(hopeless, SHORT_CALL)):
            return seconds
    return worker.ask("median_seconds", call, budget, seconds < SHORT_CALL)


def subject_first_round(
    cases: list[Case], worker: Worker, call: str, expected: Expected, budget: float
) -> float:
    seconds = checked_seconds(worker, call, expected)
    if peer := cases[0].fastest_peer:  # its own first call may have been compiling
        seconds = min(seconds, peer.seconds)
    is_short = seconds < SHORT_CALL
    seconds = worker.ask("median_seconds", call, budget, is_short)
    checked_seconds(worker, call, expected)  # later calls may follow a plan that the first lacked
    fresh = worker.ask("time_fresh_tensor", call, is_short)
    for case in cases:
        case.set_up_seconds, case.first_calls_seconds = fresh
    return seconds


def later_turn(cases: list[Case], worker: Worker, budget: float) -> None:
    timings = {
        timing.call: timing
        for case in cases
        for timing in case.timings
        if timing.library == worker.name and is_contender(timing, case)
    }
    if timings:
        worker.ask("prepare")
        for call, timing in timings.items():
            is_short = timing.seconds < SHORT_CALL
            timing.rounds.append(worker.ask("median_seconds", call, budget, is_short, 1))
        worker.ask("end_turn")


def is_contender(timing: Timing, case: Case) -> bool:
    """False for a peer's call that is too far behind to turn out the fastest, or too long."""
    if timing.library == SUBJECT:
        return True
    if timing.seconds >= VERY_LONG_CALL:
        if len(timing.rounds) > 1:
            return False
    elif len(timing.rounds) == 1:  # one turn can be unlucky as a whole
        return timing.seconds < max(SHORT_CALL, HOPELESS * case.fastest_peer.seconds)
    return (
        min(timing.rounds) <= BEHIND_FASTEST_PEER * case.fastest_peer.seconds
        and min(timing.rounds) <= BEHIND_OWN_LIBRARY * case.best(timing.library).seconds
    )


def measure_first_calls(settings: Settings) -> dict[str, dict[str, float]]:
    """Seconds for each operation's first call in a new process, by the state of the disk cache."""
    matrix = matrices.with_random_values(matrices.uniform(5000, 5000, 0.004), settings.dtypes[0])
    keys = [key for key in FIRST_CALLS if key in settings.operations]
    seconds: dict[str, dict[str, float]] = {key: {} for key in keys}
    for key in tqdm(keys, desc="first calls", unit="operation"):
        with TemporaryDirectory() as cache:
            for state in ("cold", "warm"):
                worker = Worker(SUBJECT, settings.threads, NUMBA_CACHE_DIR=cache, MSPARSE_DEFER="1")
                with worker, worker.awake():
                    worker.ask("set_matrix", matrix)
                    seconds[key][state] = worker.ask("time_first_call", key, 64)
    return seconds
