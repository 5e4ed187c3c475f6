import os
import re
import subprocess
import sys

import pytest

from support import ROOT

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = sorted(DOCS.rglob("*.md"))


def name(page):
    return page.relative_to(ROOT).as_posix()


def program(page):
    """Blocks with a title are files of their own, such as the tutorial's, and no part of it."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def links(page):
    """Each link to a file of the project, as that file and the anchor in it."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def run(page, folder):
    (folder / "example.py").write_text(program(page), "utf-8")
    environment = {name: value for name, value in os.environ.items() if name != "CASEWORK_DB"}
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.manual
@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=name)
def test_the_examples_on_a_page_run_as_one_program(page, tmp_path):
    run(page, tmp_path)


def test_the_readme_example_prints_the_same_receipt_when_run_twice(tmp_path):
    first = run(README, tmp_path)
    assert re.fullmatch(r"paid INV-7, reference [0-9a-f]{32}\n", first)
    assert run(README, tmp_path) == first


def test_every_page_is_listed_in_an_index():
    listed = {target for index in DOCS.rglob("index.md") for target, _ in links(index)}
    assert set(PAGES) - listed == {DOCS / "index.md"}


def test_every_page_is_in_the_menu_of_the_site():
    listed = re.findall(r"^ +- (\S+\.md)$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.M)
    assert sorted(DOCS / each for each in listed) == PAGES


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *PAGES], ids=name)
def test_links_between_pages_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists(), target
        headings = re.findall(r"^#+ (.*)", prose(target), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
