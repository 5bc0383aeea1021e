"""The names by which `import *`, `help` and `pickle` know the public functions and classes."""

from types import FunctionType, ModuleType


def publish(*namespaces: ModuleType) -> None:
    """Give each namespace its `__all__`, and make it the `__module__` of what that lists.

    A pickle then names only public paths, so the private modules are free to move.
    """
    public = {space.__name__ for space in namespaces}
    classes = []
    for space in namespaces:
        names = sorted(name for name in vars(space) if not name.startswith(("_", "kernels_")))
        for name in vars(space).setdefault("__all__", names):
            member = getattr(space, name)
            if isinstance(member, FunctionType | type) and member.__module__ not in public:
                member.__module__ = space.__name__
            if isinstance(member, type):
                classes.append(member)
    for cls in classes:
        _publish_methods(cls, public)


def _publish_methods(cls: type, public: set[str]) -> None:
    """Name the methods of a class and of its mixins after it, up to the next public class."""
    for base in cls.__mro__:
        if (base is not cls and base.__module__ in public) or "msparse" not in base.__module__:
            break
        for name, member in vars(base).items():
            method = getattr(member, "__func__", member)
            if isinstance(method, FunctionType) and method.__module__ not in public:
                method.__module__, method.__qualname__ = cls.__module__, f"{cls.__name__}.{name}"
