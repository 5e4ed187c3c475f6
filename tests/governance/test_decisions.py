from decimal import Decimal

import pytest

from casework import Forgotten, Invalid

from support.governed import outcome
from support.memories import traces
from support.replay import force_rebuilds


async def test_decisions_are_kept_once_as_recorded_until_erased(app, db, clock, monkeypatch):
    force_rebuilds(monkeypatch)

    @app.workflow
    async def triage(ctx):
        grounds = {"score": Decimal("0.90"), "why": ["zq-grounds"]}
        await ctx.record("route", grounds)
        grounds["why"].clear()
        await ctx.record("route", None)
        await ctx.record("route", None)
        for name, value in [("", 1), ("route", object())]:
            with pytest.raises(Invalid):
                await ctx.record(name, value)

    async with app.worker():
        run = await app.start(triage)
        await outcome(run)
    first = {"score": Decimal("0.90"), "why": ["zq-grounds"]}
    assert [tuple(vars(each).values()) for each in await app.runs.decisions(run.id)] == [
        ("route", first, clock(), 1),
        ("route", None, clock(), 2),
        ("route", None, clock(), 3),
    ]
    assert traces(db, ["zq-grounds"])
    await app.runs.erase(run.id, by="dana", reason="asked")
    assert not traces(db, ["zq-grounds"])
    with pytest.raises(Forgotten):
        await app.runs.decisions(run.id)
