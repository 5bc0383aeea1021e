"""The processor that Numba compiles for, and the instruction-set *levels* whose kernels suit it.

Two things about a processor decide a result's bits. One is the width of its registers, which sets
the tiles. A tile is in its kernel's name, so no other can be loaded in its place. The other is
whether it fuses multiply-adds, and a level must agree with it on that. So a level's kernels mix
freely with those that a process compiles, and no result depends on what is cached.
"""

import functools

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core.codegen import get_host_cpu_features

_V2 = "+cmov,+cx8,+cx16,+sahf,+popcnt,+crc32,+sse,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2"
_V3 = f"{_V2},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
LEVELS = {  # by their names in LLVM, the best first
    "x86-64-v4": f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl",
    "x86-64-v3": _V3,
    "x86-64-v2": f"{_V2},-fma,-fma4",
}


def processor() -> tuple[str, str]:
    """The name and the features that Numba's settings ask for."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    return name or get_host_cpu_name(), get_host_cpu_features() if features is None else features


def features_in_use(name: str, features: str) -> set[str]:
    """The last word on each feature. Naming a level as the processor keeps to that level."""
    final = {feature[1:]: feature for feature in features.split(",")}
    return set(final.values()) & set(LEVELS.get(name, features).split(","))


def lacking(level: str) -> list[str]:
    """What keeps this machine and its operating system from running a level's kernels."""
    present = get_host_cpu_features().split(",")
    return [it[1:] for it in LEVELS[level].split(",") if it[0] == "+" and it not in present]


@functools.cache
def with_levels(name: str, features: str) -> list[tuple[str, str]]:
    """A processor, and then the levels whose kernels can serve it."""
    in_use = features_in_use(name, features)
    levels = [name] if name in LEVELS else LEVELS  # so that `warmup` builds each level in full
    fitting = [it for it in levels if in_use >= set(LEVELS[it].split(",")) and not lacking(it)]
    return [(name, features), *((level, LEVELS[level]) for level in fitting)]
