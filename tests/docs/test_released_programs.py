"""The programs of each release's docs, as they were printed. Never edit the files.

They end in `.txt`, so that no formatter or linter touches them.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parent / "released"
PROGRAMS = sorted(RELEASED.glob("*/*.py.txt"))


def run(program, folder):
    (folder / "example.py").write_bytes(program.read_bytes())
    environment = {name: value for name, value in os.environ.items() if name != "CASEWORK_DB"}
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: str(path.relative_to(RELEASED)))
def test_a_program_from_released_docs_runs_unchanged(program, tmp_path):
    run(program, tmp_path)


def test_the_first_readme_still_pays_once_when_run_twice(tmp_path):
    readme = RELEASED / "0.1.0" / "README.py.txt"
    first = run(readme, tmp_path)
    assert first.startswith("paid INV-7, reference ")
    assert run(readme, tmp_path) == first
