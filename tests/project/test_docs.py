"""Each page's Python blocks run and print what it quotes, links resolve, and names have docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import build_reference

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT).as_posix()): path.read_text(encoding="utf-8")
    for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
}
NOT_RUN = {"docs/gpu.md", "docs/reference.md"}
# What a block names, and the library that it then needs. `tox -e peers` selects by the former.
LIBRARIES = {
    "sklearn": "sklearn",
    "interop.torch": "torch",
    "interop.pyg": "torch_geometric",
    "interop.dask": "distributed",
}
CODE_AND_OUTPUT = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.S)


def programs():
    """A guide's blocks run one after another. Each of the README's stands alone."""
    for page, text in PAGES.items():
        blocks = CODE_AND_OUTPUT.findall(text)
        if page in NOT_RUN or not blocks:
            continue
        for program in [[block] for block in blocks] if page == "README.md" else [blocks]:
            named = [name for name in LIBRARIES if any(name in code for code, _ in program)]
            libraries = [LIBRARIES[name] for name in named]
            yield pytest.param(program, libraries, id="-".join([page, *named]))


def prose(text):
    return re.sub(r"```.*?```", "", text, flags=re.S)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(("program", "libraries"), list(programs()))
def test_code_blocks_print_what_is_quoted(program, libraries, tmp_path, monkeypatch, capsys):
    for library in libraries:
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "__main__"}
    for code, quoted in program:
        exec(code, namespace)
        assert capsys.readouterr().out == quoted, code


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    text = re.sub(r"`[^`]*`", "", prose(PAGES[page]))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", text):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_reference_is_current():
    assert PAGES["docs/reference.md"] == build_reference.page(), "run docs/build_reference.py"


def test_every_public_name_has_a_docstring():
    sections = list(build_reference.sections())
    docs = {f"{title}.{call}": doc for title, _, calls in sections for call, doc in calls.items()}
    assert {"msparse.CSRTensor.indptr", "msparse.ops.csr_abs(x)"} <= set(docs)
    assert [name for name, doc in docs.items() if not doc] == []
    assert [title for title, text, calls in sections if not (text or calls)] == []


def test_the_reference_needs_neither_torch_nor_dask():
    code = """
import sys
sys.modules.update(torch=None, dask=None, distributed=None)
from docs.build_reference import page
assert "spmm(A, x, values=None, *" in page() and "distribute(matrix" in page()
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
