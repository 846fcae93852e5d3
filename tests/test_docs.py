"""The Python blocks of each page, run in order, and the examples in docstrings."""

import doctest
import inspect
import re
import runpy

import numpy as np
import pytest
from conftest import ROOT

import lcn
from lcn import recognition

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


def test_every_public_function_has_an_example_that_runs(library, tmp_path, monkeypatch):
    public = [getattr(module, name) for module in (lcn, recognition) for name in module.__all__]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lcn.load_backend", lambda name=None: library)
    for function in filter(inspect.isfunction, public):
        names = dict(lcn=lcn, np=np, recognition=recognition)
        (example,) = doctest.DocTestFinder().find(function, globs=names)
        failed, attempted = doctest.DocTestRunner().run(example)
        assert attempted and not failed, function.__name__


def test_the_api_reference_is_current():
    maker = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert maker["PAGE"].read_text("utf-8") == maker["page"](), "Run python docs/make_api.py."
