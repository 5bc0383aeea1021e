"""The vector kernels compile for processors other than this one."""

import re

import pytest

from msparse.kernels_cpu.compiler import simd
from stress import portability

FUSED = """
define <16 x float> @fused(<16 x float> %x) {
  %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  ret <16 x float> %y
}
"""


@pytest.mark.parametrize(("target", "bits"), [("avx512", 512), ("neon", 128)])
def test_kernels_fill_the_registers_of(target, bits, monkeypatch):
    monkeypatch.setenv("MSPARSE_DEFER", "0")
    assert f"multiply-add {bits} bits" in portability.check(target, is_quick=True)


def test_narrower_registers_would_be_noticed():
    avx512 = portability.TARGETS["avx512"]
    instruction = avx512.instruction(*portability.widest_operation(FUSED))
    assert re.search(instruction, portability.assemble(FUSED, avx512))
    avx2 = avx512._replace(processor="haswell")
    assert not re.search(instruction, portability.assemble(FUSED, avx2))


@pytest.mark.parametrize(("features", "nbytes"), [("", 16), ("+avx", 32), ("+avx,+avx512f", 64)])
def test_vectors_follow_the_features_that_numba_compiles_for(features, nbytes, monkeypatch):
    """NUMBA_CPU_NAME=generic sets no features."""
    monkeypatch.setattr("numba.config.CPU_FEATURES", features)
    assert simd.register_bytes.__wrapped__() == nbytes
