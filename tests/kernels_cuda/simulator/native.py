"""The simulator's two C libraries, built and loaded. They hold the GIL, so calls never overlap."""

import ctypes
import subprocess
import tempfile
from pathlib import Path


def _built(source, library):
    with tempfile.TemporaryDirectory() as folder:
        # Fortified builds refuse to jump between stacks.
        options = f"-shared -fPIC -O2 -U_FORTIFY_SOURCE -Wl,-soname,{library}".split()
        path = Path(folder, library)
        subprocess.run(["cc", *options, "-o", path, Path(__file__).with_name(source)], check=True)
        return ctypes.PyDLL(str(path), ctypes.RTLD_GLOBAL)


driver = _built("driver.c", "libcuda.so.1")  # once loaded, it is found in place of any other
threads = _built("threads.c", "libthreads.so")
launch_hook = ctypes.c_void_p.in_dll(driver, "launch_hook")
