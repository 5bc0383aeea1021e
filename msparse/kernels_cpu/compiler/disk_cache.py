"""The cache of compiled CPU kernels, one file per specialisation.

Numba's own cache watches only the file that defines a kernel, shares an index between processes
that race on it, and raises on a damaged file. Here a file's path says exactly what it holds, and
any failure is a miss.
"""

import contextlib
import pickle
from time import perf_counter
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from msparse._base.compile_notice import note_compiled
from msparse._base.kernel_store import KernelStore, digest
from msparse.kernels_cpu.compiler import deferral, target

store = KernelStore("msparse.kernels_cpu", user_cache_dir("msparse", False), llvmlite.__version__)


class DiskCache(NullCache):  # type: ignore[misc]
    """The cache interface of a Numba dispatcher, for the kernel of this name."""

    def __init__(self, name: str) -> None:
        self._name, self._missed = name, 0.0

    def load_overload(self, signature: Any, context: Any) -> Any:
        for file in self._files(signature, context.codegen()):
            with contextlib.suppress(Exception):
                if payload := store.read(file):
                    rtsys.initialize(context)  # Numba's cache loads its whole compiler here
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        deferral.note_miss()
        self._missed = perf_counter()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        note_compiled(self._name, perf_counter() - self._missed)
        with contextlib.suppress(Exception):
            if not compiled.library.has_dynamic_globals:  # addresses within this process
                store.write(self._files(signature, compiled.codegen)[0], dumps(compiled._reduce()))

    def _files(self, signature: Any, codegen: Any) -> list[str]:
        """The file for this processor, and then those of the levels that can serve it."""
        system, *processor = codegen.magic_tuple()
        key = str(signature), system, numba.config.BOUNDSCHECK, numba.config.OPT
        targets = target.with_levels(*processor)
        return [f"{self._name}-{digest(key, features)}.{name}.nbc" for name, features in targets]
