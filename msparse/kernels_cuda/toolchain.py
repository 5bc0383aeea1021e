"""Whether the CUDA libraries in this process can build a kernel together.

The libraries are asked, not pip: one that PyTorch has loaded is used in place of the installed one.
"""

import functools
import re

from cuda.bindings import nvjitlink, nvvm
from cupy_backends.cuda.api.driver import get_build_version

_EMPTY_MODULE = b"""
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""
_REMEDY = (
    "Install msparse in a new environment, with PyTorch in the same command if you use it: "
    'pip install ".[cuda13,torch]" or ".[cuda12,torch]". On Linux, a plain install of PyTorch '
    "brings CUDA 12 up to 2.10, and CUDA 13 from 2.11"
)


def check() -> None:
    """Raises a RuntimeError that names the cause and the remedy."""
    try:
        found = releases()
    except Exception as error:  # the bindings' errors share no narrower base
        raise RuntimeError(f"NVVM or nvJitLink does not work ({error}). {_REMEDY}") from error
    if len({major for major, _ in found.values()}) > 1:
        cause = "CUDA's major versions are mixed"
    elif found["nvJitLink"] < found["NVVM"]:
        cause = "nvJitLink is older than NVVM, so it cannot assemble the kernels"
    else:
        return
    listed = ", ".join(f"{name} of CUDA {x}.{y}" for name, (x, y) in found.items())
    raise RuntimeError(f"{cause}: this process has {listed}. {_REMEDY}")


@functools.cache
def releases() -> dict[str, tuple[int, int]]:
    return {
        "CuPy": divmod(get_build_version() // 10, 100),
        "NVVM": _nvvm_release(),
        "nvJitLink": nvjitlink.version(),
    }


def _nvvm_release() -> tuple[int, int]:
    """Read from the header of its output, since `nvvm.version()` is 2.0 in CUDA 12 and 13 alike."""
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, _EMPTY_MODULE, len(_EMPTY_MODULE), "empty")
        nvvm.compile_program(program, 0, [])
        ptx = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, ptx)
    finally:
        nvvm.destroy_program(program)
    major, minor = re.findall(rb"release (\d+)\.(\d+)", ptx)[0]
    return int(major), int(minor)
