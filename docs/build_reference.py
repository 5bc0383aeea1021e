"""Write reference.md from the docstrings of the public names.

python docs/build_reference.py
"""

import ast
import dataclasses
import importlib.util
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import msparse as ms

PAGE = Path(__file__).with_name("reference.md")
SPARSE = (ms.CSRTensor, ms.COOTensor, ms.RowTensor)
INTRODUCTION = """# API reference

Built from the docstrings by `python docs/build_reference.py`. Properties have no brackets.
The `**options` of a creation function are `dtype`, `device`, `requires_grad`, `layout`,
`pin_memory` and `out`; a `_like` function takes `memory_format` in place of `out`.
"""


class Entry(NamedTuple):
    name: str
    parameters: str
    doc: str


class Section(NamedTuple):
    title: str
    doc: str
    entries: list[Entry]
    footer: str = ""


def entry(name: str, member: Any, is_method: bool = False) -> Entry:
    doc = inspect.cleandoc(member.__doc__ or "")
    if isinstance(member, property):
        return Entry(name, "", doc)
    parameters = list(inspect.signature(member).parameters.values())[is_method:]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return Entry(name, str(bare), doc)


def member_entry(cls: type, name: str) -> Entry:
    is_method = inspect.isfunction(inspect.getattr_static(cls, name))
    return entry(name, getattr(cls, name), is_method)


def members(cls: type) -> dict[str, Any]:
    fields = (
        [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    return {name: getattr(cls, name) for name in dir(cls) if name[0] != "_" and name not in fields}


def listing(label: str, names: list[str]) -> str:
    return f"{label}: {', '.join(f'`{name}`' for name in names)}." if names else ""


def class_section(title: str, cls: type) -> Section:
    """The members of a class, but for those that another section describes."""
    own = members(cls)
    functions = [name for name in own if own[name] is getattr(ms, name, None)]
    elsewhere = [*functions, *(shared_by_sparse() if cls in SPARSE else [])]
    entries = [member_entry(cls, name) for name in own if name not in elsewhere]
    footer = listing("These functions of `msparse` are methods too", functions)
    return Section(title, "", [entry(cls.__name__, cls), *entries], footer)


def shared_by_sparse() -> list[str]:
    first, *others = map(members, SPARSE)
    return [name for name, it in first.items() if all(other.get(name) is it for other in others)]


def module_sections(module: ModuleType) -> Iterator[Section]:
    public = {name: getattr(module, name) for name in sorted(module.__all__)}
    modules = [it for it in public.values() if inspect.ismodule(it)]
    classes = {name: it for name, it in public.items() if inspect.isclass(it) and members(it)}
    entries = [
        entry(name, it) for name, it in public.items() if callable(it) and name not in classes
    ]
    constants = [name for name, it in public.items() if not (callable(it) or it in modules)]
    yield Section(module.__name__, module.__doc__ or "", entries, listing("Constants", constants))
    if module is ms:
        shared = [member_entry(ms.CSRTensor, name) for name in shared_by_sparse()]
        yield Section(
            "Every sparse tensor", "Members of CSRTensor, COOTensor and RowTensor.", shared
        )
    for name, cls in classes.items():
        yield class_section(f"{module.__name__}.{name}", cls)
    for child in modules:
        if child is not ms.interop:
            yield from module_sections(child)


def parsed(module: str) -> ast.Module:
    """A module's source, found without running it or the optional library that it imports."""
    root = Path(importlib.util.find_spec("msparse").origin).parent.parent
    path = root.joinpath(*module.split("."))
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(source.read_text(encoding="utf-8"))


def definition(module: str, name: str) -> Any:
    """The last statement of a module that binds `name`, followed through imports."""
    for node in reversed(parsed(module).body):
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return definition(node.module, name)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return node.value
        if getattr(node, "name", None) == name:
            return node
    raise LookupError(f"{module} does not define {name}")


def parsed_entry(node: Any) -> Entry:
    doc = ast.get_docstring(node) or ""
    if isinstance(node, ast.ClassDef) or "property" in map(ast.unparse, node.decorator_list):
        return Entry(node.name, "", doc)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    node.args.args = [argument for argument in node.args.args if argument.arg != "self"]
    return Entry(node.name, f"({ast.unparse(node.args)})", doc)


def parsed_sections(module: str) -> Iterator[Section]:
    names = sorted(ast.literal_eval(definition(module, "__all__")))
    nodes = [definition(module, name) for name in names]
    functions = [parsed_entry(node) for node in nodes if isinstance(node, ast.FunctionDef)]
    yield Section(module, ast.get_docstring(parsed(module)) or "", functions)
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            methods = [it for it in node.body if isinstance(it, ast.FunctionDef)]
            entries = sorted(parsed_entry(it) for it in methods if it.name[0] != "_")
            yield Section(f"{module}.{node.name}", ast.get_docstring(node) or "", entries)


def sections() -> Iterator[Section]:
    yield from module_sections(ms)
    for name in ms.interop.__all__:
        yield from parsed_sections(f"msparse.interop.{name}")


def bullets(entries: list[Entry]) -> str:
    """A line for each description, which several names may share."""
    calls: dict[str, list[str]] = {}
    for name, parameters, doc in entries:
        text = " ".join(doc.split())
        if text == f"`{name.removesuffix('_')}` in place.":
            text = "The function without the underscore, in place."
        calls.setdefault(text, []).append(f"**`{name}{parameters}`**")
    return "\n".join(f"- {', '.join(names)}: {text}" for text, names in calls.items())


def page() -> str:
    listed = [section for section in sections() if section.entries]
    anchors = {it.title: it.title.lower().replace(".", "").replace(" ", "-") for it in listed}
    parts = [INTRODUCTION.strip(), " · ".join(f"[{title}](#{to})" for title, to in anchors.items())]
    for title, doc, entries, footer in listed:
        parts += [f"## {title}", doc, bullets(entries), footer]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
