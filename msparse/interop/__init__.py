"""Bridges to optional libraries. Each imports its library when it is first used."""

import importlib as _importlib
from types import ModuleType as _ModuleType

__all__ = ["dask", "pyg", "scipy", "torch"]


def __getattr__(name: str) -> _ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")
