"""The Python blocks of each page, run in order."""

import re
import runpy

import pytest
from conftest import ROOT

BLOCKS = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [page for page, blocks in BLOCKS.items() if blocks])
def test_page_runs(library, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lcn.load_backend", lambda name=None: library)
    names = {}
    for block in BLOCKS[page]:
        for optional in re.findall(r"^import (torch|jax)$", block, re.MULTILINE):
            pytest.importorskip(optional)
        if "from theano" not in block or library.__name__ == "theano":
            exec(block, names)
    assert "lcn" in names


def test_the_api_reference_is_current():
    maker = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert maker["PAGE"].read_text("utf-8") == maker["page"](), "Run python docs/make_api.py."
