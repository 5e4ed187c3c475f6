import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pytest

from casework import Conflict, Invalid, NotFound, current_call

from support import until
from support.memories import traces
from support.races import as_a_race


@dataclass
class Invoice:
    number: str
    amount: int


def number(item):
    return item["number"]


def invoices(*numbers, amount=1):
    return [{"number": each, "amount": amount} for each in numbers]


@pytest.fixture
async def paid(app):
    """The invoices that the workflow `settle` has paid, under a worker."""
    paid = []

    @app.effect(fails_on=ValueError)
    async def pay(invoice: Invoice):
        current_call().spend(Decimal("0.1"))
        if invoice.number == "declined":
            raise ValueError("declined")
        if invoice.number == "doubtful":
            raise ConnectionError
        paid.append(invoice.number)

    @app.workflow(case=lambda invoice: ("invoice", {"invoice": invoice.number}))
    async def settle(ctx, invoice: Invoice):
        await pay(invoice)

    async with app.worker():
        yield paid


@pytest.fixture
def run(app, paid):
    return lambda items, id="june", **options: app.batches.run(
        "settle", items, id=id, key=number, **options
    )


async def test_each_item_runs_once_and_the_report_can_be_read_again(app, run, paid):
    report = await run(invoices("c", "a", "c", "b"), concurrency=2)
    assert (report.counts, report.cursor, report.spent) == ({"completed": 3}, "b", Decimal("0.3"))
    assert await run(invoices("c", "a", "b")) == await app.batches.report("june") == report
    assert sorted(paid) == ["a", "b", "c"]


async def test_an_item_that_came_another_way_keeps_its_run(app, run, paid):
    early = await app.start("settle", Invoice("a", 1), key="a")
    assert (await run(invoices("a", "b"))).counts == {"completed": 2}
    assert (await app.runs.find(key="a")).id == early.id
    assert sorted(paid) == ["a", "b"]


async def test_a_failure_stops_no_other_item_and_the_cursor_stops_at_doubt(run):
    report = await run(invoices("a", "declined", "doubtful", "b"), concurrency=1)
    assert report.counts == {"completed": 2, "failed": 1, "needs_repair": 1}
    assert (report.attention, report.cursor) == (("declined", "doubtful"), "declined")


async def test_conflicts_and_invalid_items_are_named_until_they_are_put_right(app, run, paid):
    bad = [*invoices("a", amount=2), *invoices("b", amount="much"), {}, *invoices(" ")]
    report = await run([*invoices("a"), *bad, *invoices("c")])
    later = await app.batches.report("june")
    assert (later.conflicts, list(later.invalid)) == (report.conflicts, list(report.invalid))
    assert sorted(paid) == ["a", "c"]
    assert list(report.conflicts) == ["a"]
    assert "amount" in report.invalid.pop("b")
    assert report.invalid == {"item 4": "KeyError: 'number'", "item 5": "the key is blank"}

    report = await run(invoices("a", "b", "c"))
    assert (report.counts, report.conflicts, report.invalid) == ({"completed": 3}, {}, {})


async def test_names_past_the_limit_are_counted(run):
    report = await run({} for _ in range(2005))
    assert (len(report.invalid), report.unlisted) == (1000, 1005)
    assert set(report.invalid.values()) == {"KeyError: 'number'"}


async def test_why_an_item_is_invalid_is_told_to_the_caller_and_never_stored(db, app, paid):
    def key(item):
        return str(int(item["number"]))

    for _ in range(2):
        report = await app.batches.run("settle", invoices("7 Elm Road"), id="june", key=key)
        assert "7 Elm Road" in report.invalid["item 1"]
    assert "run the batch again" in (await app.batches.report("june")).invalid["item 1"]
    assert traces(db, ["item 1", "Elm Road"]) == {"item 1"}


async def test_a_batch_keeps_its_workflow_and_its_tenant(app, run):
    @app.workflow
    async def other(ctx, item): ...

    assert (await run([])).counts == {}
    with pytest.raises(Conflict, match="runs settle, not other"):
        await app.batches.run(other, invoices("a"), id="june", key=number)
    assert await app.runs.find(key="a") is None
    with pytest.raises(NotFound):
        await app.for_tenant("else").batches.report("june")


async def test_a_mistake_in_the_call_leaves_no_batch(app, run):
    for items, options in [("a.csv", {}), (None, {}), ([], {"concurrency": 0})]:
        with pytest.raises(Invalid):
            await run(items, **options)
    with pytest.raises(NotFound):
        await app.batches.report("june")


async def test_a_slow_stream_holds_no_item_back(run, paid):
    async def stream():
        for each in "ab":
            yield invoices(each)[0]
            await until(lambda each=each: each in paid)

    assert (await run(stream())).counts == {"completed": 2}


async def test_a_stream_that_breaks_keeps_what_it_gave(app, run):
    def stream():
        yield from invoices("a", "b")
        raise OSError("the share has gone")

    with pytest.raises(OSError, match="has gone"):
        await run(stream())
    assert sum((await app.batches.report("june")).counts.values()) == 2


async def test_a_stream_is_read_only_as_slots_free_up_and_resumes_after_an_interruption(app):
    read, begun, go = [], [], asyncio.Event()

    @app.step
    async def hold(item):
        begun.append(item)
        await go.wait()

    @app.workflow
    async def slow(ctx, item):
        await hold(item)

    def run():
        stream = (read.append(item) or item for item in range(20))
        return app.batches.run(slow, stream, id="b", key=str, concurrency=3)

    async with app.worker():
        first = asyncio.create_task(run())
        await until(lambda: len(begun) == 3)
        first.cancel()
        await asyncio.wait([first])
        report = await app.batches.report("b")
        assert (report.counts, report.cursor) == ({"running": 3}, None)
        assert len(read) <= 7
        go.set()
        assert (await run()).counts == {"completed": 20}
    assert sorted(begun) == list(range(20))


@as_a_race
async def test_racing_batches_repeat_no_work(app, db, race, tmp_path):
    ledger = tmp_path / "ledger"

    def register(app):
        @app.effect
        async def pay(item):
            with ledger.open("a") as file:
                print(item, file=file)

        @app.workflow
        async def settle(ctx, item):
            await pay(item)

    async def act(app, racer, round_):
        items = [f"{round_}-{n}" for n in range(8)][:: 1 if racer % 2 else -1]
        report = await app.batches.run(
            "settle", items, id=f"{round_}-{racer % 2}", key=str, concurrency=3
        )
        return report.counts, report.cursor == items[-1]

    rounds = await race(db, act, register=register, workers=True, rounds=2)
    assert rounds == [[({"completed": 8}, True)] * 8] * 2
    assert sorted(ledger.read_text().split()) == [f"{r}-{n}" for r in (0, 1) for n in range(8)]
