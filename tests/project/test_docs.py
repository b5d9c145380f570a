"""Every example in the manual runs, and so does every notebook's code."""

import json
import re
from importlib.util import find_spec

import pytest

from tests.helpers import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


def run(folder, pieces):
    if any("import torch" in each for each in pieces) and not find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    (folder / "example.py").write_text("\n\n".join(pieces))
    python(folder / "example.py", MPLBACKEND="agg")


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    run(tmp_path, examples(page))


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_the_code_of_a_notebook_runs(path, tmp_path):
    pytest.importorskip("matplotlib")
    cells = json.loads(path.read_text())["cells"]
    run(tmp_path, ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\[[\w -]+\]\(([\w./-]+\.(?:md|ipynb|py))\)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_architecture_page_shows_real_ir(tmp_path):
    page = ROOT / "docs" / "architecture.md"
    (tmp_path / "example.py").write_text(examples(page)[0])
    dump = re.sub(r", [\d.]+ ms", "", python(tmp_path / "example.py", HETERO_DUMP_IR=1).stderr)
    listings = re.findall(r"(?ms)^```text\n# (after .*?)^```", page.read_text())
    assert listings and [each for each in listings if each not in dump] == []


def test_the_architecture_page_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]*(?:/|\.py))`", (ROOT / "docs" / "architecture.md").read_text())
    assert [
        each for each in paths if not any((ROOT / top / each).exists() for top in (".", "hetero"))
    ] == []
