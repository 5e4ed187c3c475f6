"""Drives and judges a run of `every_call`, whatever is done to its workers meanwhile."""

from support import sql, until

KINDS = ["step", "step", "effect", "effect", "timer", "wait", "data", "wait", "child"]


async def drive(app, world, run, invoice, *, while_=lambda: True):
    """Gives the run the time and the event that it waits for, until it ends."""

    async def has_ended():
        found = await app.runs.get(run.id)
        if found.status == "waiting":
            calls = await app.runs.history(run.id)
            if calls[-1].kind == "wait" and calls[-1].name == "approved":
                await app.events.send("approved", {"invoice": invoice}, "Ada", id=invoice)
            else:
                world.clock.advance(minutes=5)
        stuck = await app.runs.list(status="needs_repair")
        return stuck or found.status in ("completed", "failed") or not while_()

    await until(has_ended)


async def judge(app, db, world, run, invoice):
    paid = [invoice, f"tax on {invoice}", f"fee on {invoice}"]
    assert [world.count("paid", each) for each in paid] == [1, 1, 1], "not paid exactly once"
    receipts = [f"receipt for {each}" for each in paid]
    assert await run.result(timeout=0) == [*receipts, "Ada", "buffered", 7]
    calls = await app.runs.history(run.id)
    assert [(call.kind, call.status) for call in calls] == [(kind, "succeeded") for kind in KINDS]
    assert {note.key for note in world.notes("offered", paid[1])} == {calls[3].key}
    (child,) = await app.runs.list(parent=run.id)
    await app.runs.verify(run.id)
    await app.runs.verify(child.id)
    assert sql(db, "SELECT count(*) FROM events WHERE claimed <> 1") == [(0,)], "an event is spare"
    assert sql(db, "SELECT count(*) FROM mailbox") == [(0,)]
