"""The Python blocks of each page run one after another, links resolve, and names are described."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import build_reference

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT).as_posix()): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
}
NOT_RUN = {"docs/gpu.md", "docs/reference.md"}
LIBRARIES = {
    "docs/pytorch.md": "torch",
    "docs/pyg.md": "torch_geometric",
    "docs/dask.md": "distributed",
}
BLOCKS = {
    page: blocks
    for page, text in PAGES.items()
    if page not in NOT_RUN and (blocks := re.findall(r"```python\n(.*?)```", text, re.S))
}


def prose(text):
    return re.sub(r"```.*?```", "", text, flags=re.S)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", BLOCKS)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    if page in LIBRARIES:
        pytest.importorskip(LIBRARIES[page])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "__main__"}
    for block in BLOCKS[page]:
        exec(block, namespace)
    assert "ms" in namespace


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
