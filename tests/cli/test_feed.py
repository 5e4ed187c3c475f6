import json
import signal

import pytest

from support import until
from support.processes import Processes


async def test_read_pages_and_a_checkpoint_moves_forward(cli, shop):
    run = await shop.start("listen")
    await shop.runs.cancel(run.id)
    first = await cli("feed", "read", "--limit", 1)
    assert [row[:1] + row[2:] for row in first.rows] == [["1", "run.started", run.id]]
    assert "--after 1" in first.err
    assert "run.cancelled" in (await cli("feed", "read", "--after", 1, terminal=True)).text
    nothing = await cli("feed", "read", "--kind", "run.failed", "--kind", "task.opened", "--json")
    assert nothing.json == {"items": [], "cursor": 2}

    save = ("feed", "save", "crm")
    assert (await cli(*save, 2, "--version", 0, "--json")).json["version"] == 1
    assert "cannot go back" in (await cli(*save, 1, "--version", 1)).error
    shown = dict((await cli("feed", "checkpoint", "crm")).rows)
    assert shown == {"name": "crm", "position": "2", "version": "1"}


@pytest.mark.slow
async def test_follow_prints_changes_as_they_come_until_it_is_interrupted(shop, db, folder):
    async def passed():
        return (await shop.feed.checkpoint("crm")).position == 2

    run = await shop.start("listen")
    with Processes(folder, db) as processes:
        follower = processes.casework("feed", "follow", "crm", "--json")
        await follower.says("run.started")
        await shop.runs.cancel(run.id)
        await until(passed)
        follower.signal(signal.SIGINT)
        assert await follower.exit_code() == 130
    kinds = [json.loads(line)["kind"] for line in follower.output.splitlines()]
    assert kinds == ["run.started", "run.cancelled"]
