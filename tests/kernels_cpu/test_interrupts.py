"""Ctrl-C arrives, and the next call works. Each is pressed at a chosen step, not by a timer."""

import _thread
import contextlib
import faulthandler
import gc
import itertools
import operator
import os
import pickle
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import msparse as ms
from msparse._base.imports import import_extra
from msparse._base.interrupts import uninterrupted
from msparse.kernels_cpu import storage
from stress import interrupts

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def _default_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupt_at(step, work):
    """Press Ctrl-C at that entry to a function or return from C. False if `work` has fewer."""
    steps = itertools.count()

    def count(frame, event, _):
        if event in ("call", "c_return") and next(steps) == step:
            sys.setprofile(None)
            _thread.interrupt_main()

    try:
        sys.setprofile(count)
        work()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    assert next(steps) <= step, f"swallowed at step {step}"
    return False


@pytest.mark.parametrize("name", interrupts.LOOPS)
def test_every_step_of_a_warm_call(name):
    work = interrupts.LOOPS[name]()
    for _ in range(4):
        work()
    gc.collect()  # other tests' finalisers
    step, errstate = 0, np.geterr()
    while interrupt_at(step, work):
        interrupts.check_process()
        assert np.geterr() == errstate
        work()
        step += 1
    assert step > 10


def interrupt_first_calls(work, most_steps):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    draw, count = random.Random(0), 0
    gc.collect()
    while interrupt_at(draw.randrange(most_steps), work):
        count += 1
    assert count
    work()
    finalisers = []
    sys.setprofile(lambda frame, event, _: event == "call" and finalisers.append(frame.f_code))
    gc.collect()
    sys.setprofile(None)
    assert not finalisers  # which would swallow a later Ctrl-C


def run(statements, **variables):
    script = f"from test_interrupts import *; {statements}"
    paths = os.pathsep.join(str(Path(__file__).parents[level]) for level in (0, 2))
    environment = os.environ | {"PYTHONPATH": paths} | variables
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=240)


def test_cold_compiles(tmp_path):
    statement = "interrupt_first_calls(lambda: interrupts.product(30)(), 100_000)"
    run(statement, NUMBA_CACHE_DIR=str(tmp_path))


def test_cache_loads_and_starting_threads():
    interrupts.first_products()
    run("interrupt_first_calls(interrupts.first_products, 3000); interrupts.check_process()")


def test_ctrl_c_while_a_recycled_result_is_dropped():
    results = [storage.empty((32 << 20,), np.dtype(np.uint8))]
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.call, [_thread.interrupt_main, results.clear]))  # no Python between


@pytest.mark.parametrize("context", [ms.no_grad, ms.enable_grad])
def test_ctrl_c_as_a_block_ends_restores_the_grad_mode(context):
    def block():
        with context():
            (_,) = map(operator.call, [_thread.interrupt_main])  # unpacking runs no handler

    with ms.no_grad() if context is ms.enable_grad else ms.enable_grad():
        before = ms.is_grad_enabled()
        with pytest.raises(KeyboardInterrupt):
            block()
        assert ms.is_grad_enabled() is before


def test_no_grad_is_still_an_ordinary_context():
    context = pickle.loads(pickle.dumps(ms.no_grad()))
    with contextlib.ExitStack() as stack:
        stack.enter_context(context)
        context.__enter__()
        assert not context.__exit__(None, None, None)
        assert not ms.is_grad_enabled()
    assert ms.is_grad_enabled()


def test_a_lazy_import_is_not_cut_in_half(tmp_path, monkeypatch):
    (tmp_path / "slow_extra.py").write_text("import _thread\n_thread.interrupt_main()\nend = 1")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        import_extra("slow_extra", "slow")
    assert sys.modules.pop("slow_extra").end


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGALRM"])
def test_a_handler_of_the_users_runs_once_afterwards(name):
    number, events = getattr(signal, name), []

    def handler(number, frame):
        events.append(number)

    @uninterrupted
    def work():
        uninterrupted(signal.raise_signal)(number)
        events.append("finished")
        return "result"

    before = signal.signal(number, handler)
    try:
        assert work() == "result"
    finally:
        assert signal.signal(number, before) is handler
    assert events == ["finished", number]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGALRM"])
def test_a_handler_written_in_c_serves_meanwhile_and_afterwards(name, tmp_path):
    number, events = getattr(signal, name), []
    before = signal.signal(number, lambda number, frame: events.append(number))
    with (tmp_path / "tracebacks").open("w") as file:
        faulthandler.register(number, file, all_threads=False, chain=True)
        try:
            uninterrupted(signal.raise_signal)(number)
            signal.raise_signal(number)
        finally:
            faulthandler.unregister(number)
            signal.signal(number, before)
    assert (tmp_path / "tracebacks").read_text().count("most recent call first") == 2
    assert events == [number, number]


def test_every_step_of_holding_a_signal():
    step = 0
    while interrupt_at(step, uninterrupted(lambda: None)):
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        step += 1


def test_ctrl_c_outranks_an_error():
    with pytest.raises(KeyboardInterrupt):
        uninterrupted(lambda: (_thread.interrupt_main(), 1 / 0))()


def test_an_ignored_signal_stays_ignored():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    uninterrupted(signal.raise_signal)(signal.SIGINT)


def test_a_handler_installed_meanwhile_stays_and_can_chain():
    replaced = uninterrupted(signal.signal)(signal.SIGINT, print)
    assert signal.getsignal(signal.SIGINT) is print
    with pytest.raises(KeyboardInterrupt):
        replaced(signal.SIGINT, None)


def test_a_child_forked_meanwhile_holds_nothing(monkeypatch):
    @uninterrupted
    def work():
        monkeypatch.setattr(os, "getpid", lambda: -1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    work()


def test_other_threads_leave_the_handler_alone():
    with ThreadPoolExecutor(1) as executor:
        found = executor.submit(uninterrupted(signal.getsignal), signal.SIGINT).result()
    assert found is signal.default_int_handler
