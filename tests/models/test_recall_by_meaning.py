"""Needs requirements-models.txt, which `make test-slow` installs, and Hugging Face."""

import subprocess
import sys

import pytest

from casework import App

from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


async def test_a_real_model_finds_a_fact_that_recall_by_words_cannot(db):
    example = ROOT / "examples" / "recall_by_meaning.py"
    done = subprocess.run([sys.executable, example, db], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [
        "Which foods must we avoid?",
        "  by words: nothing",
        "  by meaning: Allergic to peanuts and shellfish",
        "Any pets?",
        "  by words: nothing",
        "  by meaning: Has two dogs and one cat",
    ]
    async with App(db) as app:  # so it was not for want of an index that words found nothing
        [found] = await app.memory.recall("customer:42", query="peanuts")
        assert found.content == "Allergic to peanuts and shellfish"
