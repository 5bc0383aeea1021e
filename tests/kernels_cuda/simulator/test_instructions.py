"""The interpreter at the edges of instructions, where C's own operators would differ."""

import numpy as np
import pytest

from simulator.machine import SimulationError
from simulator.snippets import kernel_of

pytestmark = pytest.mark.usefixtures("simulator", "empty_kernel_cache")
ONE, NAN, AFTER_ONE, TINY = "0f3F800000", "0f7FC00000", "0f3F800001", "0f00000001"
AS_NUMBER = "; selp.b32 %r0, 1, 0, %p0"
RESULTS = {
    "shl.b32 %r0, 1, 64": 0,
    "shr.s32 %r0, -8, 100": -1,
    "shr.u32 %r0, -8, 28": 15,
    "div.s32 %r0, -7, 2": -3,
    "rem.s32 %r0, -7, 2": -1,
    "min.u32 %r0, -1, 5": 5,
    "mul.hi.s32 %r0, -2, 3": -1,
    "mul.hi.u32 %r0, -2, 3": 2,
    "mad.wide.u32 %d0, -1, 2, 2; mov.b64 {%r1, %r0}, %d0": 2,
    "mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1": -128,
    "bfe.s32 %r0, 0xF0, 4, 4": -1,
    "bfi.b32 %r0, 0xFF, 0, 4, 4": 0xF0,
    "prmt.b32 %r0, 0x11223380, 0x44, 0x4083": 0x4480FF11,
    "shf.l.wrap.b32 %r0, 0x80000000, 1, 33": 3,
    "clz.b32 %r0, 0": 32,
    "bfind.shiftamt.u32 %r0, 1": 31,
    "brev.b32 %r0, 2": 1 << 30,
    f"setp.ne.f32 %p0, {NAN}, {ONE}{AS_NUMBER}": 0,
    f"setp.neu.f32 %p0, {NAN}, {ONE}{AS_NUMBER}": 1,
    f"setp.lt.u32 %p0, -1, 1{AS_NUMBER}": 0,
    f"max.f32 %r0, {NAN}, {ONE}": 0x3F800000,
    f"fma.rn.f32 %r0, {AFTER_ONE}, {AFTER_ONE}, 0fBF800002": (127 - 46) << 23,
    f"add.rp.f32 %r0, {ONE}, {TINY}": 0x3F800001,
    f"add.ftz.f32 %r0, {TINY}, {TINY}": 0,
    "cvt.rzi.s32.f32 %r0, 0f7F800000": 2**31 - 1,
    "cvt.rni.s32.f32 %r0, 0f40200000": 2,
    "mov.b32 %r1, 16777219; cvt.rn.f32.s32 %r0, %r1": 0x4B800002,
}


def test_results_are_those_that_ptx_defines():
    stored = (f"{code}; st.global.b32 [%out+{4 * at}], %r0;" for at, code in enumerate(RESULTS))
    assert dict(zip(RESULTS, kernel_of("\n".join(stored))(), strict=False)) == RESULTS


@pytest.mark.parametrize(
    ("exchange", "expected"),
    [
        ("shfl.sync.idx.b32 %r0, %thread, 2, 0x181F, -1", lambda lane: lane // 8 * 8 + 2),
        ("shfl.sync.up.b32 %r0, %thread, 3, 0, -1", lambda lane: lane - 3 * (lane >= 3)),
        ("shfl.sync.down.b32 %r0, %thread, 3, 31, -1", lambda lane: lane + 3 * (lane < 29)),
        ("shfl.sync.bfly.b32 %r0, %thread, 5, 31, -1", lambda lane: lane ^ 5),
        ("vote.sync.ballot.b32 %r0, %p0, -1", lambda lane: np.full_like(lane, 7)),
        ("bar.red.popc.u32 %r0, 0, %p0", lambda lane: np.full_like(lane, 3)),
    ],
)
def test_lanes_exchange(exchange, expected):
    run = kernel_of(f"""
        setp.lt.u32 %p0, %thread, 3; {exchange};
        mad.wide.u32 %d0, %thread, 4, %out; st.global.b32 [%d0], %r0;
    """)
    assert run(threads=32)[:32].tolist() == expected(np.arange(32)).tolist()


@pytest.mark.parametrize(
    "code",
    [
        "add.sat.s32 %r0, 1, 1;",
        "add.cc.u32 %r0, 1, 1;",
        "mov.u32 %r0, %smid;",
        "fence.acq_rel.cta;",
        f"red.global.add.f32 [%out], {ONE};",
    ],
)
def test_what_is_not_modelled_is_refused(code):
    with pytest.raises(SimulationError, match="the simulator lacks"):
        kernel_of(code)()
