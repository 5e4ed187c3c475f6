"""Two workers in one process share a writer, so a stale turn can meet its successor's there."""

import pytest

from casework.journal import rows
from casework.journal.entries import Entry, Kind
from casework.runs import turns
from casework.runs.ownership import Claim, Lost

from support.scenes import register_echo


@pytest.mark.parametrize("order", [1, -1])
async def test_a_stale_turn_beside_the_owners_leaves_the_journal_whole(app, order):
    run, write = await app.start(register_echo(app)), app._database.write

    def take_over(tx):
        row = rows.lock(tx, app.tenant, run.id)
        row.owner, row.generation = "new", 2
        rows.save(tx, row)
        return turns.End(row.updated_at, row.length, row.head)

    def turn(worker, generation):
        claim = Claim(app.tenant, run.id, None, worker, generation)
        return turns.Turn(claim, 1, [Entry(Kind.BEGAN, 1)], moves_run=False, end=end)

    end = await write(take_over)
    stale, owners = turn("old", 1), turn("new", 2)
    assert await write(lambda tx: turns.commit_all(tx, [stale, owners][::order])) == [None, None]
    with pytest.raises(Lost):
        await write(lambda tx: turns.commit(tx, stale))
    receipt = await write(lambda tx: turns.commit(tx, owners))
    assert await app.runs.verify(run.id) == receipt.end.head.hex()
    assert receipt.end.length == 2
