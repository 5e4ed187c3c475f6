import os
import re
import subprocess
import sys

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def program(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def run(page, folder):
    (folder / "example.py").write_text(program(page), "utf-8")
    environment = {name: value for name, value in os.environ.items() if name != "CASEWORK_DB"}
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [*filter(program, PAGES[1:])], ids=lambda page: page.name)
def test_the_examples_on_a_page_run_as_one_program(page, tmp_path):
    run(page, tmp_path)


def test_the_readme_example_prints_the_same_receipt_when_run_twice(tmp_path):
    first = run(PAGES[0], tmp_path)
    assert re.fullmatch(r"paid INV-7, reference [0-9a-f]{32}\n", first)
    assert run(PAGES[0], tmp_path) == first


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", PAGES[0].read_text("utf-8")))
    assert listed == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
