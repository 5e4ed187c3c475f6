"""Records the stored journals afresh. From the repository's root, on Python 3.11:

    PYTHONPATH=tests python tests/replay/record_journals.py

Once a format is released, a stored journal that no longer replays is a fault in the engine,
and no reason to record again.
"""

import asyncio
import json
import sys
import sysconfig
import tempfile
import traceback
from pathlib import Path
from unittest import mock

from support import ROOT, Clock, until
from support.replay_stored import JOURNALS, Office, carry_on, dump
from support.replay_values import ANNOTATED

WITHOUT_INPUT = "failures siblings sets_of_tasks race fallback queue family doubt"


async def at_rest(app, clock):
    """Waits until every run has dealt with all that is due."""

    async def resting():
        for run in await app.runs.list():
            calls = await app.runs.history(run.id)
            due = any(call.due and not call.ended_at and call.due <= clock() for call in calls)
            if run.status in ("queued", "running") or (due and run.status == "waiting"):
                return False
        return True

    for _ in range(2):  # a child may have woken a parent that had been looked at already
        await until(resting)


async def stop_halfway(app, clock):
    async with app.worker():
        for name in WITHOUT_INPUT.split():
            await app.start(name)
        await app.start("values", ANNOTATED["model"][1])
        cancelled = await app.start("compensation")
        paused, with_mail = await app.start("patched"), await app.start("patched")
        for _ in range(2):
            await at_rest(app, clock)
            clock.advance(seconds=1)
        await app.runs.cancel(cancelled.id, by="ann", reason="the trip is off")
        await app.runs.pause(paused.id, by="ann", reason="audit")
        await at_rest(app, clock)
    await app.events.send("go", {"run": with_mail.id}, "unread")
    await app.start("patched")


def without_paths(*arguments, format_exception=traceback.format_exception, **options):
    text = "".join(format_exception(*arguments, **options))
    return [text.replace(f"{ROOT}/", "").replace(f"{sysconfig.get_path('stdlib')}/", "")]


async def record(db):
    clock = Clock()
    office = Office(db, clock)
    async with office.app:
        await stop_halfway(office.app, clock)
        rows = "".join(f"{line}\n" for line in dump(db))
        assert str(ROOT) not in rows
        stopped_at = clock().isoformat()
        office.made.clear()
        expected = {"stopped_at": stopped_at, "runs": await carry_on(office, clock)}
    JOURNALS.mkdir(exist_ok=True)
    (JOURNALS / "rows.jsonl").write_text(rows)
    (JOURNALS / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    if sys.version_info[:2] != (3, 11):
        sys.exit("record on Python 3.11, the oldest supported, so that newer ones are tested")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("socket.gethostname", return_value="recorder"),
        mock.patch("traceback.format_exception", without_paths),
    ):
        asyncio.run(record(str(Path(folder) / "casework.db")))
