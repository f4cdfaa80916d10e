"""The manual's examples run, and print what it says."""

import doctest
import re
import shlex
import subprocess
import sys

import pandas as pd
import pytest
from conftest import ROOT

PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if ">>>" in page.read_text("utf-8")]


def run(line, folder):
    command = [sys.executable, "-m", *shlex.split(line)]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=True).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples(page):
    text, flags = page.read_text("utf-8"), doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    # On the page, an example's output may hold blank lines: it runs to the end of its block.
    text = re.sub(r"(?s)```python\n(.*?)\n+```", lambda block: block[1].replace("\n\n", "\n<BLANKLINE>\n") + "\n", text)
    with pd.option_context("display.width", 200, "display.max_columns", 20):
        found = doctest.DocTestRunner(optionflags=flags).run(
            doctest.DocTestParser().get_doctest(text, {}, page.name, None, 0)
        )
    assert found.attempted and not found.failed


def test_command_line_examples(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for line in re.findall(r"(?m)^leastwise .*", (ROOT / "docs/command-line.md").read_text("utf-8")):
        assert run(line, tmp_path) or "--output" in line
    assert {path.name for path in tmp_path.iterdir()} >= {"model.json", "report.html", "fit.png", "predictions.csv"}


def test_the_readme_shows_real_output():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert run(re.search(r"bin/(leastwise fit .*)", readme)[1], ROOT) in readme
