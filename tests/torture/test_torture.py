import os
import subprocess
import sys

import pytest

from support import PYTHONPATH

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(400),
    pytest.mark.skipif(sys.platform != "linux", reason="it limits other processes' file sizes"),
]


def torture(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "torture", "--upheavals=0", *arguments],
        env=os.environ | {"PYTHONPATH": PYTHONPATH},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_nothing_is_paid_twice_or_lost_under_every_fault(postgres_installed, database):
    done = torture(database, "--kills=20", "--others=6")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "20 kills with an effect in flight" in done.stdout


def test_the_checker_fails_without_the_intent_commit():
    done = torture("sqlite", "--kills=40", "--others=0", "--patience=5", "--without=intents")
    assert done.returncode == 1
    assert "WRONG: paid 2 times" in done.stdout, done.stdout + done.stderr


def test_the_checker_fails_without_fencing(postgres_installed):
    # Whether a thawed worker writes before it hears of its dismissal is a matter of timing.
    for seed in range(5):
        options = ["--kills=0", "--others=4", "--only=freeze", "--patience=10", f"--seed={seed}"]
        done = torture("postgres", *options, "--without=fencing")
        if "has two records" in done.stdout or "a record after its end" in done.stdout:
            break
    else:
        pytest.fail(done.stdout + done.stderr)
    assert done.returncode == 1
