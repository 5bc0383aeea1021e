"""The rules of docs/architecture.md, checked on the source, so that no GPU library is needed."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import msparse as ms

PACKAGE = Path(ms.__file__).parent
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes())
    for path in sorted(PACKAGE.rglob("*.py"))
}
LAYERS = [
    "__init__ __main__",
    "_tools",
    "blas initializer interop linalg ops optim",
    "sparse",
    "_io",
    "_tensors",
    "_exchange",
    "_sparse",
    "_dense",
    "_core",
    "kernels_cpu kernels_cuda",
    "_base",
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
COMPILER = "kernels_cpu/compiler/"


def imports(node):
    """The dotted names that run-time code imports."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def importers(pattern):
    return {
        file for file, tree in MODULES.items() if any(re.match(pattern, it) for it in imports(tree))
    }


def test_each_layer_imports_only_those_below_it():
    upward = []
    for file, tree in MODULES.items():
        own = re.match(r"\w+", file)[0]
        for name in imports(tree):
            package, other, *_ = *name.split("."), "__init__"
            if package == "msparse" and other != own and DEPTH[other] <= DEPTH[own]:
                upward.append((file, name))
    assert upward == [("_tools/config.py", "msparse")]  # for its version


def test_only_the_compilers_touch_the_internals_of_numba_and_llvmlite():
    touching = importers(r"llvmlite|numba\.(core|misc|np|cuda\.\w+)\b")
    assert {file.rpartition("/")[0] + "/" for file in touching} == {
        COMPILER,
        "kernels_cuda/compiler/",
    }


def test_the_compiler_knows_no_kernel():
    knowing = importers(r"msparse\.kernels_cpu\.(?!compiler)")
    assert [file for file in knowing if file.startswith(COMPILER)] == []


def test_no_pointer_is_typed():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    assert not {"as_pointer", "pointee"} & {getattr(node, "attr", None) for node in nodes}


def signatures(tree):
    def text(node):
        return f"{ast.unparse(node.args)} -> {ast.unparse(node.returns)}"

    functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    return {node.name: re.sub("^self(, )?", "", text(node)) for node in functions}


@pytest.mark.parametrize(("backend", "classes"), [("kernels_cpu", 1), ("kernels_cuda", 2)])
def test_a_back_end_has_exactly_the_signatures_of_its_protocol(backend, classes):
    protocols = [it for it in MODULES["_base/backend.py"].body if isinstance(it, ast.ClassDef)]
    wanted = {name: it for tree in protocols[:classes] for name, it in signatures(tree).items()}
    found = {}
    for name in imports(MODULES[f"{backend}/__init__.py"]):
        _, *path, function = name.split(".")
        tree = MODULES.get(f"{'/'.join(path)}.py") or MODULES[f"{'/'.join(path)}/__init__.py"]
        found[function] = signatures(tree).get(function)
    assert found == wanted | {"xp": None}


def test_no_two_cpu_kernels_share_a_name():
    sources = [
        ast.unparse(tree) for file, tree in MODULES.items() if file.startswith("kernels_cpu")
    ]
    pattern = r"(?:@ParallelKernel\ndef |return ParallelKernel\()(\w+)"
    names = Counter(name for source in sources for name in re.findall(pattern, source))
    assert len(names) > 40
    assert [name for name, count in names.items() if count > 1] == []
