"""Optional and slow libraries, which are imported on first use."""

import importlib
import sys
from types import ModuleType

from msparse._base.interrupts import uninterrupted
from msparse._base.lazy import lazy


@uninterrupted
def import_whole(module: str) -> ModuleType:
    """Import `module` with Ctrl-C held back, as few libraries survive an interrupted import."""
    return importlib.import_module(module)


def import_extra(module: str, extra: str) -> ModuleType:
    """`module`, or an ImportError that names the extra that installs it."""
    try:
        return import_whole(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'this needs the extra "{extra}": pip install ".[{extra}]" in the checkout of msparse '
            f"({error})"
        ) from error


def is_instance_if_loaded(value: object, module: str, class_name: str) -> bool:
    """`isinstance` without the import: until a module is loaded, its classes have no instances."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


class _SciPy:
    """Stands for `scipy`, whose own lazy imports can be interrupted."""

    sparse = lazy(lambda _: import_whole("scipy.sparse"))
    csgraph = lazy(lambda _: import_whole("scipy.sparse.csgraph"))
    sparse_linalg = lazy(lambda _: import_whole("scipy.sparse.linalg"))
    io = lazy(lambda _: import_whole("scipy.io"))


scipy = _SciPy()
