"""Putting hooks into PyG's functions.

A function gets other code, and stays the same object. So the hook serves every name under which it
was imported, and TorchScript, which knows overloads by that object, still finds PyG's own source.
"""

import functools
import hashlib
import importlib
import inspect
import re
import warnings
from collections.abc import Callable
from time import perf_counter
from types import CodeType, FunctionType
from typing import Any

from msparse.interop._switch import ABSENT, SMALL, TAKEN, Patch, Patches, Switch
from msparse.interop.pyg import _graphs, _hooks, _rewrites
from msparse.interop.pyg._graphs import pyg, tallies
from msparse.interop.torch._library import Tensor, torch

# By each function's place in PyG: what takes its calls, and a checksum of the tested source.
_ROUTINES: dict[str, tuple[Callable[..., Any], str]] = {
    "nn.conv.message_passing:MessagePassing._index_select_safe": (_hooks.gather, "fef03af2"),
    "utils._scatter:scatter": (_hooks.scatter, "03982803"),
    "utils._softmax:softmax": (_hooks.softmax, "f249cc29"),
    "utils._spmm:spmm": (_hooks.spmm, "56e5a106"),
    "nn.conv.gcn_conv:gcn_norm": (_rewrites.once, "c78457d8"),
    "utils.loop:add_self_loops": (_rewrites.once, "944567f4"),
    "utils.loop:remove_self_loops": (_rewrites.once, "c91ecdb8"),
    "utils.laplacian:get_laplacian": (_rewrites.once, "727597c3"),
    "nn.conv.rgcn_conv:masked_edge_index": (_rewrites.each_time, "1418e24a"),
}
HOOKS: dict[str, Callable[..., Any]] = {}


def accelerate() -> Switch:
    """Run the message passing of every PyG layer on msparse, wherever the graph is large enough.

    It holds for the whole process: from here on, or up to the end of a `with` block.

    Returns:
        The switch, whose `report()` lists what msparse took and left.
    """
    return Switch(patches())


accelerate.__module__ = __package__  # the path that pickles name


@functools.cache
def patches() -> Patches:
    found, functions = Patches("PyG", tallies), {path: _find(path) for path in _ROUTINES}
    found.unknown = [
        re.split("[:.]", path)[-1]
        for path, function in functions.items()
        if checksum(function) != _ROUTINES[path][1]
    ]
    if found.unknown:
        warnings.warn(
            f"msparse leaves PyG {pyg.__version__} as it is, since these functions differ from "
            f"those that it was tested with: {', '.join(found.unknown)}",
            stacklevel=3,
        )
        return found
    for path, function in functions.items():
        original, code = _copy_of(function), _code_that_calls(path, function.__code__)
        HOOKS[path] = _hook(original, _ROUTINES[path][0])
        found.known.append(Patch(function, "__wrapped__", ABSENT, original))
        found.known.append(Patch(function, "__code__", function.__code__, code))
    return found


def _find(path: str) -> Any:
    module, _, name = path.partition(":")
    try:
        owner = importlib.import_module(f"torch_geometric.{module}")
        return functools.reduce(getattr, name.split("."), owner)
    except (ImportError, AttributeError):
        return None


def checksum(function: Any) -> str | None:
    """Of a function's source, without its docstring, comments and spaces."""
    try:
        source = inspect.getsource(function.__code__)
    except (AttributeError, OSError):
        return None
    code = re.sub(r'(?s)r?""".*?"""|#[^\n]*|\s', "", source)
    return hashlib.sha256(code.encode()).hexdigest()[:8]


def _copy_of(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    copy.__annotations__, copy.__doc__ = function.__annotations__, function.__doc__
    return copy


def _code_that_calls(path: str, own: CodeType) -> CodeType:
    """It runs among PyG's globals. It keeps the parameters, which `torch.compile` remembers."""
    parameters = ", ".join(own.co_varnames[: own.co_argcount])
    source = (
        f"def {own.co_name}({parameters}):\n"
        f"    from {__name__} import HOOKS\n"
        f"    return HOOKS[{path!r}]({parameters})"
    )
    return next(
        it for it in compile(source, "<msparse's hook>", "exec").co_consts if type(it) is CodeType
    )


def _hook(original: FunctionType, take: Callable[..., Any]) -> Callable[..., Any]:
    """`take(original, ...)` gives the result, or else a string that says why PyG must."""
    name, parameters = original.__name__.strip("_"), list(inspect.signature(original).parameters)
    at = next(parameters.index(it) for it in ("edge_index", "index", "src") if it in parameters)
    small = tallies[name, SMALL]

    def run(*arguments: Any) -> Any:
        if torch.compiler.is_compiling() or torch._C._is_tracing():
            return original(*arguments)
        started, outcome = perf_counter(), TAKEN
        edges = arguments[at]  # a quick look, since small graphs feel each microsecond
        if type(edges) is Tensor and edges.numel() < _graphs.LEAST_EDGES:
            result = original(*arguments)
            small.add(started)
            return result
        if type(result := take(original, *arguments)) is str:
            outcome, result = result, original(*arguments)
        tallies[name, outcome].add(started)
        return result

    return run
