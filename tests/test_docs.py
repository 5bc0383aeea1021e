"""The Python blocks of each page run, one after another."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
NEED_MORE = {"gpu.md", "files.md"}  # a GPU, and a file of the reader's
PAGES = [
    ROOT / "README.md",
    *(p for p in sorted(ROOT.glob("docs/*.md")) if p.name not in NEED_MORE),
]
BLOCKS = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
}


@pytest.mark.parametrize("page", BLOCKS)
def test_code_blocks_run(page):
    namespace = {}
    for block in BLOCKS[page]:
        exec(block, namespace)
    assert "ms" in namespace
