"""Runs that an earlier engine left halfway, on the oldest Python, must still finish."""

import json
from collections import Counter
from datetime import datetime

from support.replay_stored import JOURNALS, Office, carry_on, load


async def test_stored_runs_finish_without_repeating_a_call(db, clock, either_way):
    expected = json.loads((JOURNALS / "expected.json").read_text())
    clock.now = datetime.fromisoformat(expected["stopped_at"])
    office = Office(db, clock)
    async with office.app as app:
        assert not await app.runs.list()
        load(db, (JOURNALS / "rows.jsonl").read_text().splitlines())

        async def attempts():
            histories = {run_id: await app.runs.history(run_id) for run_id in expected["runs"]}
            return Counter(
                (run_id, call.id, call.ended_at is not None)
                for run_id, calls in histories.items()
                for call in calls
                for _ in call.attempts
            )

        before = await attempts()
        assert await carry_on(office, clock) == expected["runs"]
        after = await attempts()
    finished = {call: count for call, count in before.items() if call[2]}
    assert len(finished) > 30
    assert finished.items() <= after.items()
    assert after.total() - before.total() == sum(map(len, office.made.values()))
