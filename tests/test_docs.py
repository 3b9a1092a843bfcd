import doctest
import re
from pathlib import Path

import pytest
import torch

import pyindex as px

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    """Sessions (`>>>`) are checked against their output. Plain blocks run from a file, since `fuse` reads source."""
    names = {"torch": torch, "px": px, "__name__": "__main__"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for number, block in enumerate(re.findall(r"^```py\w*\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)):
        if block.startswith(">>>"):
            example = doctest.DocTestParser().get_doctest(block, names, f"{page.name}-{number}", str(page), 0)
            assert runner.run(example, clear_globs=False).failed == 0
            names = example.globs
        else:
            (path := tmp_path / f"example{number}.py").write_text(block)
            exec(compile(block, str(path), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
