"""The paths by which `help` and `pickle` know public names, today and in earlier releases."""

import sys
from types import FunctionType, ModuleType
from typing import Any

# Pickles from release 0.1.0 name these modules, which have since moved.
_FORMER_MODULES = """
    _config _dense.grouped _dense.reductions.products _devices _grad_mode _initializers _numba_type
    _tensors.coo _tensors.csr _tensors.dense_gradients _tensors.dense_numpy _tensors.dense_pointwise
    _tensors.dense_reductions _tensors.dense_spellings _tensors.exchange _tensors.row
    _tensors.showing _tensors.sparse_arithmetic _tensors.sparse_gradients _tensors.sparse_indexing
    _tensors.sparse_spellings kernels_cpu.threads ops._concat ops._rows
"""
_DENSE_MIXINS = ("Dense", "Gradient", "NumPy", "Pointwise", "Reduction")
_NEW_HOMES = ("", ".ops", ".initializer", ".interop._numba", "._core.autograd.grad_mode")


def publish(*namespaces: ModuleType) -> None:
    """Name each public function, class and method after its namespace, so that it can move."""
    members = [
        (space.__name__, getattr(space, name)) for space in namespaces for name in space.__all__
    ]
    public = {space.__name__ for space in namespaces}
    for module, member in members:
        if isinstance(member, FunctionType | type) and member.__module__ not in public:
            member.__module__ = module
    for module, member in members:
        for name, method in _own_methods(member, public):
            if method.__module__ not in public:
                method.__module__, method.__qualname__ = module, f"{member.__name__}.{name}"
    sys.modules.update({f"msparse.{name}": _former for name in _FORMER_MODULES.split()})


def _own_methods(member: Any, public: set[str]) -> list[tuple[str, FunctionType]]:
    """Those of a class and of its mixins, up to the next public class."""
    methods = []
    for base in member.__mro__[:-1] if isinstance(member, type) else ():
        if (base is not member and base.__module__ in public) or "msparse" not in base.__module__:
            break
        methods += [(name, getattr(it, "__func__", it)) for name, it in vars(base).items()]
    return [(name, method) for name, method in methods if isinstance(method, FunctionType)]


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.endswith("Members"):  # a mixin, whose methods are found on its class
            name = "Tensor" if name.startswith(_DENSE_MIXINS) else "SparseTensor"
        for home in () if name.startswith("__") else _NEW_HOMES:
            if hasattr(module := sys.modules[f"msparse{home}"], name):
                return getattr(module, name)
        raise AttributeError(name)


_former = _FormerModule("msparse._former")
