"""The simulator's two C libraries, built and loaded. They hold the GIL, so calls never overlap."""

import ctypes
import hashlib
import os
import subprocess
from pathlib import Path

_HERE = Path(__file__).parent
BUILD = _HERE.parents[2] / "build" / "simulator"
# The interpreter sets the direction of rounding, fuses only where the PTX does, and retypes memory.
_OPTIONS = "-shared -fPIC -O2 -flto -fno-semantic-interposition -Wl,-Bsymbolic"
_OPTIONS += " -frounding-math -ffp-contract=off -fno-strict-aliasing"


def _built(library, sources, mode):
    ingredients = b"".join(map(Path.read_bytes, [*sorted(_HERE.glob("*.[ch]")), Path(__file__)]))
    path = BUILD / f"{hashlib.sha256(ingredients).hexdigest()[:16]}-{library}"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        options = [*_OPTIONS.split(), f"-Wl,-soname,{library}", "-o", draft]
        subprocess.run(["cc", *options, *sources, "-lm"], check=True, cwd=_HERE)
        draft.replace(path)
    return ctypes.PyDLL(str(path), mode)


# Once loaded, it is found in place of any other.
driver = _built("libcuda.so.1", ["driver.c"], ctypes.RTLD_GLOBAL)
executor = _built(
    "libexecutor.so", ["threads.c", "instructions.c", "memory.c", "ordering.c"], ctypes.RTLD_LOCAL
)
launch_hook = ctypes.c_void_p.in_dll(driver, "launch_hook")
