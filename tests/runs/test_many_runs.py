"""Tags, filters, and actions on all the runs that match."""

import asyncio
from datetime import timedelta

import pytest

from casework import Invalid, current_call

from support import reaches, sql


@pytest.fixture
def bank(app):
    """Registers `bill` and `payout`, which fail and doubt while the bank is down."""

    class Bank:
        down, paid = True, []

    @app.step(retries=0)
    async def quote(number: int) -> int:
        if Bank.down:
            raise (ConnectionError if number % 2 else KeyError)()
        return number

    @app.effect
    async def pay(number: int) -> int:
        if Bank.down or (number == 0 and current_call().attempt == 2):
            raise ConnectionResetError
        Bank.paid.append(number)
        return number

    @app.workflow
    async def bill(ctx, number: int) -> int:
        return await quote(number)

    @app.workflow
    async def payout(ctx, numbers: list[int]) -> list[int]:
        return [await pay(number) for number in numbers]

    return Bank


async def all_reach(app, runs, status):
    return [await reaches(app, run, status) for run in runs]


async def ids(app, **filters):
    listed = {run.id for run in await app.runs.list(**filters)}
    assert await app.runs.matching(**filters).count() == len(listed)
    return listed


async def test_tags_match_exactly_and_pass_to_children_and_restarts(app, db):
    @app.workflow
    async def leaf(ctx): ...

    @app.workflow
    async def root(ctx, again: bool):
        await ctx.child(leaf)
        if again:
            await ctx.restart(False)

    tags = {"customer": "Zoë's 100%", "region": "a=b"}
    async with app.worker():
        run = await app.start(root, True, tags=tags)
        other = await app.start(leaf, tags={"customer": "zoë's 100%"})
        plain = await app.start(root, False)
        foreign = await app.for_tenant("other").start(leaf, tags=tags)
        await asyncio.gather(run.result(), other.result(), plain.result(), foreign.result())
    family = await app.runs.list(tags={"customer": "Zoë's 100%"})
    assert [each.tags for each in family] == [tags] * 4
    assert await ids(app, tags=tags) == {each.id for each in family}
    assert len(await ids(app, tags=tags, workflow="leaf", status="completed")) == 2
    assert not await ids(app, tags={"customer": "zoë's 100%", "region": "a=b"})
    assert (await app.runs.get(plain.id)).tags == {}
    for order in ("newest", "updated"):
        first = await app.runs.list(tags=tags, limit=3, order=order)
        rest = await app.runs.list(tags=tags, after=first.next, order=order)
        assert sorted(each.id for each in [*first, *rest]) == sorted(each.id for each in family)

    for erased in (run.id, (await app.runs.get(run.id)).successor_id):
        await app.runs.erase(erased)
    assert ((await app.runs.get(run.id)).tags, await ids(app, tags=tags)) == ({}, set())
    assert sql(db, "SELECT run_id FROM run_tags WHERE tenant = 'default'") == [(other.id,)]


async def test_malformed_tags_and_filters_are_refused(app, bank):
    for tags, said in [
        (["a"], "must be a mapping"),
        ({"customer": 7}, "the tag customer must be text"),
        ({"a=b": "c"}, "cannot hold '='"),
        ({"a": "x" * 513}, "the limit is 512"),
        ({str(n): "x" for n in range(21)}, "the limit is 20"),
    ]:
        with pytest.raises(Invalid, match=said):
            await app.start("bill", 1, tags=tags)
    for filters, said in [
        ({}, "at least one filter"),
        ({"workflow": None, "tags": {}, "search": " "}, "at least one filter"),
        ({"status": "broken"}, "the status must be one of"),
        ({"since": "yesterday"}, "since must be"),
        ({"error": KeyError}, "class name must be text"),
    ]:
        with pytest.raises(Invalid, match=said):
            app.runs.matching(**filters)
    assert not await app.runs.list()


async def test_runs_are_found_by_when_they_started_and_how_they_failed(app, bank, clock):
    async with app.worker():
        early = await reaches(app, await app.start("bill", 1), "failed")
        clock.advance(hours=2)
        late = await reaches(app, await app.start("bill", 2), "failed")
    assert await ids(app, since=late.created_at) == {late.id}
    assert await ids(app, until=late.created_at) == {early.id}
    assert await ids(app, since=timedelta(hours=1)) == {late.id}
    assert await ids(app, error="ConnectionError") == {early.id}
    assert not await ids(app, error="ConnectionError", status="completed")
    assert not await ids(app, error="KeyError", until=3600)


async def test_failed_runs_are_retried_together_and_refusals_are_reported(app, bank):
    async with app.worker():
        runs = [await app.start("bill", number) for number in range(20)]
        await all_reach(app, runs, "failed")
        await app.runs.erase(runs[0].id)
        bank.down, seen = False, []
        report = await app.runs.matching(status="failed", workflow="bill").retry(
            by="ann", reason="the bank is back", progress=lambda *both: seen.append(both)
        )
        assert [await run.result() for run in runs[1:]] == [*range(1, 20)]
    assert (report.done, list(report.refused)) == (19, [runs[0].id])
    assert "erased" in report.refused[runs[0].id]
    assert seen == [(8, 20), (16, 20), (20, 20)]
    [act] = await app.runs.interventions(runs[7].id)
    assert (act.action, act.by, act.reason) == ("retry", "ann", "the bank is back")


async def test_an_action_covers_the_runs_that_matched_when_it_began(app, bank):
    for number in range(10):
        await app.start("bill", number)
    foreign = await app.for_tenant("other").start("bill", 1)
    active = app.runs.matching(status="active")
    agreed = await active.snapshot()
    late = await app.start("bill", 10)
    assert (await agreed.count(), (await agreed.pause()).done) == (10, 10)
    assert await ids(app, status="queued") == {late.id}
    assert (await app.runs.matching(status="paused").resume()).done == 10
    assert (await active.cancel(force=True)).done == 11
    assert len(await ids(app, status="cancelled")) == 11
    assert (await app.for_tenant("other").runs.get(foreign.id)).status == "queued"


async def test_an_action_that_is_cut_short_keeps_what_it_did(app, bank):
    for number in range(10):
        await app.start("bill", number)

    def interrupt(done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        await app.runs.matching(status="queued").pause(progress=interrupt)
    assert len(await ids(app, status="paused")) == 8


async def test_a_verdict_on_many_never_settles_a_doubt_that_came_later(app, bank):
    async with app.worker():
        again, moved_on, plain = [
            await reaches(app, await app.start("payout", numbers), "needs_repair")
            for numbers in ([0], [1, 2], [3])
        ]
        doubted = await app.runs.matching(status="needs_repair").snapshot()
        with pytest.raises(Invalid, match="needs a reason"):
            await doubted.repair("retry")
        await app.runs.repair(moved_on.id, "succeeded", result=1, reason="on the statement")
        await reaches(app, moved_on, "needs_repair", "call 2")
        bank.down = False
        report = await doubted.repair("retry", reason="not on the statement")
        assert (report.done, list(report.refused)) == (2, [moved_on.id])
        await reaches(app, plain, "completed")
        await reaches(app, again, "needs_repair")

        repeated = await app.runs.matching(status="needs_repair").repair("retry", reason="again")
        for run in (again, moved_on):
            assert "has had a verdict before" in repeated.refused[run.id]
    assert (repeated.done, bank.paid) == (0, [3])
