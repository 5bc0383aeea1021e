"""Write reference.md from the docstrings of the public names.

python docs/build_reference.py

It reads live objects, as many functions are generated and a parser of the source misses them.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import msparse as ms

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# API reference

Built from the docstrings by `python docs/build_reference.py`; `help()` also shows their examples.
Properties have no brackets. `zeros` explains the `**options` of the creation functions."""

# A title, the text under it, and the docstring of each call.
Section = tuple[str, str, dict[str, str]]


def call(name: str, member: Any, cls: type | None) -> str:
    if isinstance(member, property) or Warning in getattr(member, "__mro__", ()):
        return name
    is_static = isinstance(inspect.getattr_static(cls, name, None), staticmethod)
    takes_self = hasattr(cls, name) and inspect.isfunction(member) and not is_static
    parameters = list(inspect.signature(member).parameters.values())[takes_self:]
    bare = [it.replace(annotation=it.empty) for it in parameters]
    return f"{name}{inspect.Signature(bare)}"


def described(members: dict[str, Any], cls: type | None = None) -> dict[str, str]:
    return {call(key, it, cls): inspect.cleandoc(it.__doc__ or "") for key, it in members.items()}


def listing(label: str, names: list[str]) -> str:
    return f"{label}: {', '.join(f'`{name}`' for name in names)}." if names else ""


def members_of(cls: type) -> dict[str, Any]:
    """Our own public methods and properties, and the operators that have an example."""
    return {
        name: it
        for name, it in inspect.getmembers(cls)
        if (inspect.isroutine(it) or isinstance(it, property))
        and (name[0] != "_" or ">>>" in (it.__doc__ or ""))
        and getattr(getattr(it, "fget", it), "__module__", "").startswith("msparse")
    }


def is_scipys(member: Any) -> bool:
    return getattr(member, "__module__", "").startswith("scipy")


def class_section(title: str, cls: type) -> Section:
    """The members of a class, but for those that another section describes."""
    own, text = members_of(cls), ""
    if ms.SparseTensor in cls.__bases__:
        own = {name: it for name, it in own.items() if not hasattr(ms.SparseTensor, name)}
        text = "It also has the members of [SparseTensor](#msparsesparsetensor)."
    functions = [name for name, it in own.items() if it is getattr(ms, name, None)]
    text += listing("These functions of `msparse` are methods too", functions)
    own = {name: it for name, it in own.items() if name not in functions}
    return title, text, described({cls.__name__: cls, **own}, cls)


def section_from_source(bridge: str) -> Section:
    """For a bridge that cannot be imported without its library."""
    folder = Path(ms.interop.__file__).with_name(bridge)
    trees = {path.stem: ast.parse(path.read_bytes()) for path in folder.glob("*.py")}
    nodes = {
        node.name: node
        for tree in trees.values()
        for node in tree.body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    docs = {
        f"{name}({arguments_in(nodes[name])})": ast.get_docstring(nodes[name]) or ""
        for name in ast.literal_eval(trees["__init__"].body[-1].value)  # __all__
    }
    return f"msparse.interop.{bridge}", ast.get_docstring(trees["__init__"]) or "", docs


def arguments_in(node: ast.FunctionDef | ast.ClassDef) -> str:
    if isinstance(node, ast.ClassDef):
        own = [member for member in node.body if getattr(member, "name", "") == "__init__"]
        return arguments_in(own[0]).removeprefix("self, ") if own else "..."
    for part in ast.walk(node.args):
        part.annotation = None
    return ast.unparse(node.args)


def sections(module: ModuleType = ms) -> Iterator[Section]:
    if module is ms.interop:
        yield from (*sections(ms.interop.dask), *sections(ms.interop.scipy))
        yield from map(section_from_source, ["torch", "pyg"])
        return
    public = {name: getattr(module, name) for name in sorted(module.__all__)}
    modules = [it for it in public.values() if inspect.ismodule(it)]
    classes = {name: it for name, it in public.items() if inspect.isclass(it) and members_of(it)}
    foreign = [name for name, it in public.items() if is_scipys(it)]
    calls = {
        name: it for name, it in public.items() if callable(it) and name not in [*classes, *foreign]
    }
    constants = [name for name, it in public.items() if not (callable(it) or it in modules)]
    text = f"{without_examples(module.__doc__)}\n\n{listing('Constants', constants)}"
    text += listing("SciPy's own classes", foreign)
    yield module.__name__, text.strip(), described(calls)
    for name, cls in classes.items():
        yield class_section(f"{module.__name__}.{name}", cls)
    for child in modules:
        yield from sections(child)


def without_examples(doc: str) -> str:
    return doc.partition("\nExamples:")[0].strip()


def markdown(doc: str) -> str:
    """The prose on one line, then an item for each argument, result and exception."""
    prose, *parts = re.split(r"^(Args|Returns|Raises):\n", without_examples(doc), flags=re.M)
    lines = [re.sub(r"^`\w+` in place\.$", "The function without the underscore, in place.", prose)]
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        if heading == "Args":
            lines += re.sub(r"^    (\S[^:]*):", r"\t`\1`:", body, flags=re.M).split("\t")[1:]
        else:
            lines.append(f"{heading}: {body}")
    return "\n  - ".join(" ".join(line.split()) for line in lines)


def bullets(docs: dict[str, str]) -> str:
    """An item for each description, which several calls may share."""
    calls: dict[str, list[str]] = {}
    for signature, doc in docs.items():
        calls.setdefault(markdown(doc), []).append(f"**`{signature}`**")
    return "\n".join(f"- {', '.join(names)}: {text}" for text, names in calls.items())


def page() -> str:
    listed = [(title, text, docs) for title, text, docs in sections() if docs]
    links = [f"[{title}](#{title.lower().replace('.', '')})" for title, _, _ in listed]
    parts = [INTRODUCTION, " · ".join(links)]
    for title, text, docs in listed:
        parts += [f"## {title}", text, bullets(docs)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
