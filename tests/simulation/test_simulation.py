import gc
import os
import subprocess
import sys
from collections import Counter

import pytest

from casework.journal.records import Repaired, Setback, Verdict

from simulation.bugs import BUGS, QUICKLY_FOUND
from simulation.checker import simulate
from simulation.history import FAULTS
from support import ROOT


@pytest.fixture(autouse=True)
def _collected():
    """A task's unseen exception is logged when it is collected, so not during a later test."""
    yield
    gc.collect()


def test_the_guarantees_hold_through_every_kind_of_fault():
    met = Counter()
    for seed in range(400):
        history, problems = simulate(seed)
        assert not problems, f'see it with: make simulate OPTIONS="--seed={seed} --count=1"'
        met.update([*history.faults, history.store.row.status])
        for record in history.store.journal():
            met.update([record.verdict] if isinstance(record, Repaired) else [record.kind])
            met.update([record.cause] if isinstance(record, Setback) else [])
    endings = ("completed", "failed", "cancelled")
    hard_paths = ("checked", "stuck", "unknown", "withdrawn", "unsent", "timeout", Verdict.RETRY)
    assert [each for each in (*FAULTS, *endings, *hard_paths) if not met[each]] == []


@pytest.mark.parametrize(
    "plant",
    [pytest.param(bug, marks=[] if bug in QUICKLY_FOUND else pytest.mark.slow) for bug in BUGS],
)
def test_a_planted_bug_is_caught(plant):
    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        caught = (n for n in range(10_000) if any(BUGS[plant] in each for each in simulate(n)[1]))
        seed = next(caught, None)
    assert seed is not None
    assert simulate(seed)[1] == []


def story_of(seed):
    lines = []
    simulate(seed, lambda *words: lines.append(" ".join(map(str, words))))
    return lines


def test_a_seed_gives_the_same_history_again():
    assert [story_of(seed) for seed in range(20)] == [story_of(seed) for seed in range(20)]


@pytest.mark.slow
def test_a_seed_gives_the_same_history_in_another_process():
    seed = max(range(50), key=lambda seed: len(story_of(seed)))
    for hash_seed in ("1", "2"):
        told = subprocess.run(
            [sys.executable, "-m", "simulation", f"--seed={seed}", "--count=1"],
            env=os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        )
        assert told.stdout.splitlines() == [*story_of(seed), "Every guarantee held."]
