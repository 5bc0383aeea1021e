"""Races within a launch are faults, even in an order of threads that gives the right result."""

import copy

import numpy as np
import pytest
import scipy.sparse as sp

import msparse as ms
from simulator import launches
from simulator.machine import SimulationError, activity
from simulator.snippets import kernel_of

pytestmark = pytest.mark.usefixtures("simulator")
FENCE, BARRIER, WARP_BARRIER = "membar.gl;", "bar.sync 0;", "bar.warp.sync -1;"
SHUFFLE = "shfl.sync.idx.b32 %r1, 0, 0, 31, -1;"
LOAD, STORE = "ld.shared.b32 %r0, [shared_memory];", "st.shared.b32 [shared_memory], 7;"


@pytest.fixture
def outcomes(empty_kernel_cache):
    """The first number that a kernel leaves, or its kind of fault, in several orders of threads."""

    def outcome(run, blocks, threads):
        try:
            return run(blocks, threads)[0]
        except SimulationError as error:
            return next(kind for kind in ("race", "deadlock", "read-only") if kind in str(error))

    def collect(body, blocks, threads):
        run = kernel_of(body)
        return {outcome(run, blocks, threads) for _ in range(12)}

    return collect


@pytest.mark.parametrize(("first", "second"), [(STORE, LOAD), (LOAD, STORE)], ids=["write", "read"])
@pytest.mark.parametrize(
    ("between", "threads", "expected"),
    [
        (BARRIER, 64, 0),
        (WARP_BARRIER, 32, 0),
        (WARP_BARRIER, 64, "race"),
        (SHUFFLE, 32, "race"),
        (FENCE, 32, "race"),
        ("", 2, "race"),
    ],
)
def test_only_a_barrier_of_both_threads_orders_them(
    first, second, between, threads, expected, outcomes
):
    writer_only = {STORE: f"@%p0 {STORE}", LOAD: LOAD}
    body = f"setp.eq.u32 %p0, %thread, 0; {writer_only[first]} {between} {writer_only[second]}"
    assert outcomes(body, 1, threads) == {expected}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("atom.global.add.u32 %r0, [%out], 1;", 2),
        ("ld.global.u32 %r0, [%out]; add.u32 %r0, %r0, 1; st.global.u32 [%out], %r0;", "race"),
        ("red.global.add.u32 [%out], 1; ld.global.u32 %r0, [%out];", "race"),
        ("st.global.u32 [%out], 1;", "race"),
        ("st.global.u32 [%out], %r1;", "race"),
        ("st.global.u8 [%d0], %r1;", 0x0201),
        ("ld.global.v2.u32 {%r2, %r3}, [%out]; st.global.u8 [%d0+4], %r1;", "race"),
    ],
    ids=["atomic", "lost atomic", "early look", "one value", "two values", "bytes", "vector"],
)
@pytest.mark.parametrize(("blocks", "threads"), [(1, 2), (2, 1)])
def test_two_threads_at_one_word(body, expected, blocks, threads, outcomes):
    start = "add.u32 %r1, %thread, %block; mad.wide.u32 %d0, %r1, 1, %out; add.u32 %r1, %r1, 1;"
    assert outcomes(start + body, blocks, threads) == {expected}


def test_a_read_races_with_an_atomic_that_is_not_the_last(outcomes):
    body = """
        atom.global.add.u32 %r0, [%out], 1;
        setp.eq.u32 %p0, %r0, 1; @%p0 ld.global.u32 %r1, [%out];
    """
    assert outcomes(body, 1, 2) == outcomes(body, 2, 1) == {"race"}


def relay(turn, acquire, release, poll="relaxed.gpu", signal="relaxed.gpu"):
    """Blocks count in turn. Thread 0 waits and signals, and one of another warp does the adding."""
    return f"""
        setp.ne.u32 %p0, %thread, 0; setp.ne.u32 %p1, %thread, 32;
        @%p0 bra $ready;
        {turn}
        $wait: ld.{poll}.u32 %r1, [%out+4]; setp.lt.u32 %p2, %r1, %r0; @%p2 bra $wait;
        {acquire}
        $ready: {BARRIER}
        @!%p1 ld.u32 %r2, [%out]; add.u32 %r2, %r2, 1; @!%p1 st.u32 [%out], %r2;
        {BARRIER}
        @%p0 ret;
        {release} red.{signal}.add.u32 [%out+4], 1;
    """


TICKET = "atom.add.u32 %r0, [%out+8], 1;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (relay(TICKET, FENCE, FENCE), 9),
        (relay(TICKET, FENCE, FENCE, poll="volatile"), 9),
        (relay(TICKET, "", "", poll="acquire.gpu", signal="release.gpu"), 9),
        (relay(TICKET, "", FENCE), "race"),
        (relay(TICKET, FENCE, ""), "race"),
        (relay(TICKET, FENCE, FENCE, poll="weak"), "race"),
        (relay(TICKET + FENCE, "", FENCE), "race"),
    ],
    ids=["fences", "volatile", "qualifiers", "no acquire", "no release", "plain", "early"],
)
def test_blocks_are_ordered_by_a_release_and_an_acquire(body, expected, outcomes):
    assert outcomes(body, 9, 33) == {expected}


def test_a_block_may_not_wait_for_one_that_has_not_started(empty_kernel_cache):
    with pytest.raises(SimulationError, match="deadlock"):
        kernel_of(relay("mov.u32 %r0, %block;", FENCE, FENCE))(50, 33)


def test_the_read_only_cache_does_not_see_the_launchs_writes(outcomes):
    assert outcomes("st.global.u32 [%out], 1; ld.global.nc.u32 %r0, [%out];", 1, 1) == {"read-only"}


def test_a_product_fails_without_any_one_of_its_barriers(gpu, monkeypatch):
    matrix = (
        ms.from_scipy(sp.random_array((300, 300), density=0.03, dtype=np.float32, rng=0))
        .to_csr()
        .to(gpu)
    )
    vector = ms.ones(300, device=gpu)
    matrix @ vector
    activity.reset()
    matrix @ vector
    (program,) = (launches._program(it.name) for it in activity.launches)
    barriers = [at for at, text in enumerate(program.listing) if text.startswith("bar")]
    assert barriers
    for at in barriers:
        damaged = copy.deepcopy(program)
        damaged.code[at]["skips_on"] = True
        monkeypatch.setattr(launches, "_program", lambda _, damaged=damaged: damaged)
        with pytest.raises(RuntimeError):
            matrix @ vector
        with pytest.raises(SimulationError, match="race"):
            activity.raise_faults()
