"""Takes the libraries through each case in turns."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from tempfile import TemporaryDirectory

import scipy.sparse as sp
from tqdm import tqdm

from benchmarks import machine, matrices
from benchmarks.checks import Expected, WrongResultError
from benchmarks.libraries import SUBJECT
from benchmarks.operations import OPERATIONS, OPERATIONS_ON
from benchmarks.results import Case, Timing, grouped
from benchmarks.worker import LibraryError, Worker

SHORT_CALL = 0.05  # seconds; longer calls are sampled once a round, with no further warm-up
LONG_CALL = 1.0
BEHIND_FASTEST_PEER = 2.0
BEHIND_OWN_LIBRARY = 1.3
BRIEF_ROUNDS = 2


@dataclass(frozen=True)
class Settings:
    operations: list[str]
    dtypes: list[str]
    columns: list[int]
    threads: int
    rounds: int
    budget: float  # seconds for one call's samples in one round
    device: str = "cpu"


def list_cases(suite: matrices.Suite, settings: Settings) -> list[Case]:
    cases = []
    for key in settings.operations:
        operation = OPERATIONS[key]
        widths = settings.columns if operation.takes_columns else [None]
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
                for case in dtype_cases:
                    progress.set_postfix_str(f"{case.operation}, {case.label}, {dtype}")
                    if operations[case.operation].applies_to(matrix):
                        measure_case(case, matrix, workers, settings)
                        yield case
                    progress.update()


def hand_out(matrix: sp.csr_array, workers: list[Worker]) -> None:
    """To all workers at once, since a large matrix takes seconds to cross a pipe."""

    def send(worker: Worker) -> None:
        with worker.awake():
            worker.ask("set_matrix", matrix)

    for worker in workers:
        if worker.device == "cpu":  # CUDA's libraries alone would count as bloat
            worker.restart_if_bloated()
    with ThreadPoolExecutor() as pool:
        list(pool.map(send, workers))


def measure_case(
    case: Case, matrix: sp.csr_array, workers: list[Worker], settings: Settings
) -> None:
    operation = OPERATIONS[case.operation]
    expected = operation.expect(matrix, operation.operand(matrix, case.columns))
    arrays = matrix.data, matrix.indices, matrix.indptr
    case.mv_bytes = sum(array.nbytes for array in arrays) + sum(matrix.shape) * arrays[0].itemsize
    if operation.only_peer:
        workers = [worker for worker in workers if worker.library in (SUBJECT, operation.only_peer)]

    workers = sorted(workers, key=lambda worker: worker.library == SUBJECT)
    for worker in workers:
        with turn(case, worker):
            first_turn(case, worker, expected, settings.budget)
    rounds = min(settings.rounds, BRIEF_ROUNDS) if operation.is_brief else settings.rounds
    for _ in range(rounds - 1):
        workers.reverse()
        for worker in workers:
            with turn(case, worker):
                later_turn(case, worker, settings.budget)
    if settings.device == "cuda" and case.operation == "mv":
        with turn(case, workers[0]):
            case.bandwidth = workers[0].ask("copy_bandwidth")
            workers[0].ask("release")
    elif case.matrix in matrices.BEYOND_CACHE and case.operation in ("mv", "mv-optimized"):
        case.bandwidth = machine.memory_bandwidth(settings.threads)  # it drifts on a shared host


@contextmanager
def turn(case: Case, worker: Worker) -> Iterator[None]:
    """Wakes the worker. A library that fails, for want of memory say, loses only this turn."""
    with worker.awake():
        try:
            yield
        except LibraryError as error:
            case.failures.append(str(error))
            worker.ask("release")


def first_turn(case: Case, worker: Worker, expected: Expected, budget: float) -> None:
    """Checks and times each of the library's calls. One that fails gets no time."""
    if not worker.ask("set_case", case.operation, case.columns):
        return
    is_subject = worker.library == SUBJECT
    for call in worker.ask("prepare"):
        try:
            seconds, fingerprint = worker.ask("run_once", call)
            expected.check(fingerprint)
            if is_subject and case.fastest_peer:  # its own first call may have been compiling
                seconds = min(seconds, case.fastest_peer.seconds)
            is_short = seconds < SHORT_CALL
            # A peer has nothing to compile, so once a case's memory has been touched, its checked
            # run of a long call serves as this round's sample.
            if is_subject or not case.timings or seconds < LONG_CALL:
                seconds = worker.ask("median_seconds", call, budget, is_short)
            if is_short:  # later calls may follow a plan that the first did not have
                expected.check(worker.ask("run_once", call)[1])
            if is_subject:
                fresh = worker.ask("time_fresh_tensor", call, is_short)
                case.set_up_seconds, case.first_calls_seconds = fresh
        except WrongResultError as error:
            case.failures.append(f"{worker.library}: wrong result: {error} (call: {call})")
        except LibraryError as error:
            case.failures.append(f"{error} (call: {call})")
        else:
            case.timings.append(Timing(worker.library, call, [seconds]))
    worker.ask("release")


def later_turn(case: Case, worker: Worker, budget: float) -> None:
    timings = [t for t in case.timings if t.library == worker.library and is_contender(t, case)]
    if timings:
        worker.ask("prepare")
        for timing in timings:
            is_short = timing.seconds < SHORT_CALL
            timing.rounds.append(worker.ask("median_seconds", timing.call, budget, is_short))
        worker.ask("release")


def is_contender(timing: Timing, case: Case) -> bool:
    """False for a peer's call too far behind to turn out the fastest."""
    if timing.library == SUBJECT:
        return True
    if len(timing.rounds) == 1 and timing.seconds < SHORT_CALL:
        return True  # one short turn can be unlucky as a whole
    return (
        min(timing.rounds) <= BEHIND_FASTEST_PEER * case.fastest_peer.seconds
        and min(timing.rounds) <= BEHIND_OWN_LIBRARY * case.best(timing.library).seconds
    )


def measure_first_calls(settings: Settings) -> dict[str, dict[str, float]]:
    """Seconds for each operation's first call in a new process, by the state of the disk cache."""
    matrix = matrices.with_random_values(matrices.uniform(5000, 5000, 0.004), settings.dtypes[0])
    keys = [
        key
        for key in settings.operations
        if not (OPERATIONS[key].own_suite or OPERATIONS[key].is_brief)
    ]
    seconds: dict[str, dict[str, float]] = {key: {} for key in keys}
    for key in tqdm(keys, desc="first calls", unit="operation"):
        with TemporaryDirectory() as cache:
            for state in ("cold", "warm"):
                worker = Worker(SUBJECT, settings.threads, NUMBA_CACHE_DIR=cache)
                with worker, worker.awake():
                    worker.ask("set_matrix", matrix)
                    seconds[key][state] = worker.ask("time_first_call", key, settings.columns[0])
    return seconds
