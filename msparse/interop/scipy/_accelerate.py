"""Putting hooks wherever `scipy.sparse` looks its routines up."""

import functools
import sys
from types import SimpleNamespace
from typing import Any, overload

from msparse._base.imports import scipy
from msparse._exchange.scipy_arrays import check_compressed
from msparse.interop._switch import Patch, Patches, Switch
from msparse.interop.scipy._hooks import hook
from msparse.interop.scipy._routines import METHODS, ROUTINES, Routine
from msparse.interop.scipy._sample import fingerprint

_CALLERS = "_bsr", "_compressed", "_coo", "_csc", "_csr"


@overload
def accelerate() -> Switch: ...
@overload
def accelerate(matrix: Any) -> Any: ...
def accelerate(matrix: Any = ...) -> Any:
    """Run the large operations of all SciPy's sparse matrices on msparse.

    It holds for the whole process: from here on, or up to the end of a `with` block. On x86-64
    the results have SciPy's bits.

    Args:
        matrix: Optionally a SciPy sparse array or matrix.

    Returns:
        The switch, whose `report()` lists what msparse took and left. Given a matrix, that
        matrix: CSR and CSC as they are, and other formats converted to CSR.

    Examples:
        >>> import msparse as ms
        >>> import scipy.sparse
        >>> X = scipy.sparse.csr_array([[1.0, 0.0], [2.0, 3.0]])
        >>> with ms.interop.scipy.accelerate():
        ...     X.T @ [1.0, 10.0]
        array([21., 30.])
    """
    if matrix is ...:
        return Switch(_patches())
    if not scipy.sparse.issparse(matrix):
        advice = ": call its to_scipy() first" if hasattr(matrix, "to_scipy") else ""
        raise TypeError(
            f"accelerate takes a SciPy sparse array, not {type(matrix).__name__}{advice}"
        )
    compressed = matrix if matrix.format == "csc" else matrix.tocsr()
    if compressed.ndim == 2:
        check_compressed(compressed)
    _patches().count_switches(1)
    return compressed


accelerate.__module__ = __package__  # the path that pickles name


@functools.cache
def _patches() -> Patches:
    patches = Patches("SciPy")
    _patch_routines(patches)
    for path, routine in METHODS.items():
        module, class_name, name = path.split(".")
        owner = getattr(_module(module), class_name, object)
        if replacement := _hook_if_known(patches, name, routine, vars(owner).get(name)):
            patches.known.append(Patch(owner, name, vars(owner)[name], replacement))
    return patches


def _patch_routines(patches: Patches) -> None:
    """The compiled module itself stays as it is, for other libraries that call it directly."""
    originals = getattr(_module("_sparsetools"), "__dict__", {})
    hooks = {
        name: replacement
        for name, routine in ROUTINES.items()
        if (replacement := _hook_if_known(patches, name, routine, originals.get(name)))
    }
    hooked_module = SimpleNamespace(**originals | hooks)
    for caller in filter(None, map(_module, _CALLERS)):
        for name, member in vars(caller).items():
            if name == "_sparsetools":
                patches.known.append(Patch(caller, name, member, hooked_module))
            elif name in hooks and member is originals[name]:
                patches.known.append(Patch(caller, name, member, hooks[name]))


def _hook_if_known(patches: Patches, name: str, routine: Routine, original: Any) -> Any:
    if fingerprint(original, routine.twin) == routine.fingerprint:
        return hook(name, routine, original, patches.tallies)
    patches.unknown.append(name)
    return None


def _module(name: str) -> Any:
    return sys.modules.get(f"scipy.sparse.{name}")
