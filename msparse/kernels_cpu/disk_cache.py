"""Compiled kernels on disk, one self-checking file per specialisation.

Numba's own cache watches only the file that defines a kernel, shares an index between processes
that race on it, and raises on a damaged file. Here a file's name says exactly what it holds, and
anything unreadable is a miss.
"""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

_KERNEL_FOLDER = Path(__file__).parent
# Read now: after an upgrade, a running process would save its old kernels under the new names.
_SOURCES = {path.stem: path.read_bytes() for path in _KERNEL_FOLDER.glob("*.py")}
_SIBLING_IMPORT = re.compile(r"^from msparse\.kernels_cpu(?:\.| import )(\w+(?:, \w+)*)", re.M)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@functools.cache
def folders() -> tuple[Path, ...]:
    """Where kernels are looked for. New ones go to the first folder that accepts them."""
    if numba.config.CACHE_DIR:
        return (Path(numba.config.CACHE_DIR, "msparse"),)
    return _KERNEL_FOLDER / "__pycache__", Path(AppDirs("msparse", False).user_cache_dir)


@functools.cache
def _ingredients(module: str) -> str:
    """Everything, beside the signature and the processor, that decides a kernel's machine code."""
    modules, digest = [module], hashlib.sha256()
    for name in modules:  # which grows by the sibling modules that each one imports
        source = _SOURCES[name]
        digest.update(source)
        for imported in _SIBLING_IMPORT.findall(source.decode()):
            modules += [each for each in imported.split(", ") if each not in modules]
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    return repr((digest.hexdigest(), versions, numba.config.BOUNDSCHECK, numba.config.OPT))


class DiskCache(NullCache):  # type: ignore[misc]
    """The cache interface of a Numba dispatcher, for the kernel `name` of a module here."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module.rpartition(".")[2], name

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba's cache loads its whole compiler here, for half a second
        for path in self._paths(signature, context.codegen()):
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that only this process can use
            return
        payload = dumps(compiled._reduce())
        for path in self._paths(signature, compiled.codegen):
            with contextlib.suppress(OSError):
                _write_atomically(path, hashlib.sha256(payload).digest() + payload)
                return

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        key = repr((_ingredients(self._module), str(signature), codegen.magic_tuple()))
        name = f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"
        return [folder / name for folder in folders()]


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
