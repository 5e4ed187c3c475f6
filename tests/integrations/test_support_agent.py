import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.slow
def test_the_example_runs_with_its_scripted_model(db):
    command = [sys.executable, ROOT / "examples" / "support_agent.py", "--db", db]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert [line for line in lines if "fiona" in line] == ["[fiona approves 480.00 for A-2]"]
    assert lines[-7:] == [
        "Both orders are refunded, and we will only write.",
        "",
        "refunded 19.90 for A-1",
        "refunded 480.00 for A-2",
        "trusted: Has been a customer since 2019 (0 source(s))",
        "untrusted: Does not want to be phoned (1 source(s))",
        "spent: $0",
    ]


@pytest.mark.slow
def test_a_chat_whose_model_asks_for_a_refund_ten_times_pays_once(db):
    command = [sys.executable, ROOT / "examples" / "chat.py", "--db", db]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("fiona approves"), done.stdout.count("I have refunded")) == (1, 2)
    assert done.stdout.endswith("asked for 10 refunds. The bank paid 480.00 for A-1.\n")
