"""Kernels for an instruction-set level serve each processor that runs them with the same bits."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from msparse.__main__ import _main
from msparse.kernels_cpu.compiler import target

V4, V3, V2 = target.LEVELS
NEHALEM = "+cmov,+crc32,+cx16,+cx8,+popcnt,+sahf,+sse,+sse2,+sse3,+sse4.1,+sse4.2,+ssse3,-fma,-fma4"
HASWELL = NEHALEM.replace("-fma,", "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave,")
XEON_PHI = f"{HASWELL},+avx512cd,+avx512f"
SKYLAKE = f"{XEON_PHI},+avx512bw,+avx512dq,+avx512vl"
ARM = "+crc,+fp-armv8,+neon"

# A product whose bits depend on the width of the registers, and on fused multiply-adds.
PRODUCT = """
import numpy as np, msparse as ms
random = np.random.default_rng(0)
A = ms.CSRTensor([0, 99], np.arange(99), random.random(99, "f"), (1, 99))
print((A @ random.random((99, 64), "f")).asnumpy().tobytes().hex())
"""
WARM_UP = f"""
import functools, sys
from msparse import __main__
__main__.warmup.steps = lambda *_: [("product", functools.partial(exec, {PRODUCT!r}, {{}}))]
__main__._main(["warmup", "--level", *sys.argv[1:]])
"""


@pytest.mark.parametrize(
    ("host", "name", "features", "expected"),
    [
        (SKYLAKE, "model", SKYLAKE, [V4, V3]),
        (XEON_PHI, "model", XEON_PHI, [V3]),
        (HASWELL, "model", HASWELL, [V3]),
        (NEHALEM, "model", NEHALEM, [V2]),
        (ARM, "model", ARM, []),
        (SKYLAKE, "generic", "", []),
        (SKYLAKE, V3, SKYLAKE, [V3]),
        (SKYLAKE, V4, SKYLAKE, [V4]),
        (SKYLAKE, "model", f"{SKYLAKE},-avx512f", [V3]),
        (HASWELL, "model", SKYLAKE, [V3]),
        # In these, the kernels that a process compiles would fuse multiply-adds, and v2's do not.
        (SKYLAKE, V2, SKYLAKE, []),
        (SKYLAKE, "model", SKYLAKE.replace("+avx", "-avx"), []),
        (SKYLAKE, "haswell", NEHALEM.replace(",-fma,", ","), []),
        (f"{NEHALEM},+fma4", "model", f"{NEHALEM},+fma4", []),
    ],
)
def test_a_level_must_suit_the_machine_and_the_settings(
    host, name, features, expected, monkeypatch
):
    monkeypatch.setattr(target, "get_host_cpu_features", lambda: host)
    own, *levels = target.with_levels.__wrapped__(name, features)
    assert own == (name, features)
    assert [level for level, _ in levels] == expected


@pytest.mark.parametrize(("host", "message"), [(HASWELL, "v4's avx512f"), (ARM, "only on x86-64")])
def test_a_level_that_cannot_run_is_refused_before_any_work(host, message, monkeypatch, capsys):
    monkeypatch.setattr(target, "get_host_cpu_features", lambda: host)
    with pytest.raises(SystemExit, match=message):
        _main(["warmup", "--level", V3, V4])
    assert capsys.readouterr().out == ""


@pytest.mark.skipif(bool(target.lacking(V3)), reason="needs AVX2")
def test_other_models_load_a_level_and_get_the_bits_of_their_own_kernels(tmp_path):
    def python(script, *arguments, cache="image", **settings):
        inherited = {name: it for name, it in os.environ.items() if "NUMBA_CPU" not in name}
        settings |= {"NUMBA_CACHE_DIR": str(tmp_path / cache), "MSPARSE_DEFER": "0"}
        command, root = [sys.executable, "-c", script, *arguments], Path(__file__).parents[2]
        return subprocess.check_output(command, cwd=root, env=inherited | settings, text=True)

    levels = [level for level in (V3, V4) if not target.lacking(level)]
    python(WARM_UP, *levels, NUMBA_NUM_THREADS="1")
    warmed = set(tmp_path.rglob("*.nbc"))
    assert {file.suffixes[0][1:] for file in warmed} == set(levels)
    narrow = python(PRODUCT, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=HASWELL)
    bits, config = python(f"{PRODUCT}ms.show_config()", NUMBA_CPU_NAME="znver1").split("\n", 1)
    assert set(tmp_path.rglob("*.nbc")) == warmed
    assert f"0 for znver1, {len(warmed) // len(levels)} for {levels[-1]}" in config
    assert python(PRODUCT, cache="own").strip() == bits
    assert python(PRODUCT, cache="own", NUMBA_CPU_NAME=V3) == narrow
