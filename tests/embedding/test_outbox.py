import asyncio
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import partial
from json import loads
from types import SimpleNamespace

import pytest

from casework import App, Context, Forgotten, Invalid, Limits, NotFound, Outstanding
from casework.integrations.appdb import outbox, sealing

from support import shops, sql, until
from support.memories import traces
from support.shops import Rollback

pytestmark = pytest.mark.slow


@dataclass
class Claim:
    number: int
    amount: Decimal


@pytest.fixture
def payout(app):
    @app.workflow(case=lambda claim: ("claim", {"claim": str(claim.number)}))
    async def payout(ctx: Context, claim: Claim) -> Decimal:
        return claim.amount

    return payout


@contextmanager
def dying_after_commit(shop):
    shop.database._outbox.move_committed = lambda ids: None
    yield
    del shop.database._outbox.move_committed


async def keys(app):
    return sorted(run.key for run in (await app.runs.list()).items)


async def test_a_start_and_an_event_happen_if_and_only_if_the_transaction_commits(
    app, shop, payout
):
    @app.workflow
    async def listen(ctx: Context) -> Claim:
        return (await ctx.wait_for("claim.filed", {"claim": "7"}, payload=Claim)).payload

    claim = Claim(7, Decimal("1.10"))

    def file(tx, key):
        tx.write(key)
        limits = Limits(deadline=timedelta(days=1), spend=Decimal("2.5"))
        tx.start(payout, claim, key=key, tags={"a": "b"}, limits=limits, by="ann")
        tx.send("claim.filed", {"claim": "7"}, Claim(len(key), claim.amount), keep_for=timedelta(1))

    def fail(tx):
        file(tx, "rolled back")
        raise Rollback

    def succeed(tx):
        file(tx, "kept")
        with suppress(Rollback), tx.savepoint():
            fail(tx)

    with pytest.raises(Rollback):
        await shop.request(fail)
    await shop.request(succeed)
    assert (shop.rows(), await keys(app), shop.outbox()) == (["kept"], ["kept"], [])
    run = await app.runs.find(key="kept")
    assert (run.tags, run.started_by) == ({"a": "b"}, "ann")
    assert run.case_id
    async with app.worker():
        assert await app.runs.result(run.id) == Decimal("1.10")
        assert await (await app.start(listen)).result() == Claim(4, claim.amount)

    for mistake, error in [
        (lambda tx: tx.start(payout, {"number": "x"}), Invalid),
        (lambda tx: tx.start("nothing"), NotFound),
        (lambda tx: tx.start(payout, claim, key=""), Invalid),
        (lambda tx: tx.start(payout, claim, colour="red"), TypeError),
        (lambda tx: tx.send("filed", payload=object()), Invalid),
        (lambda tx: tx.send("filed", to="run", broadcast=True), Invalid),
    ]:
        with pytest.raises(error):
            await shop.request(mistake)


async def test_a_savepoint_before_any_write_is_rolled_back_with_its_transaction(app, shop, payout):
    def file(tx, fails):
        with tx.savepoint():
            tx.start(payout, Claim(1, Decimal(1)), key=f"fails={fails}")
        if fails:
            raise Rollback

    with pytest.raises(Rollback):
        await shop.request(lambda tx: file(tx, True))
    await shop.request(lambda tx: file(tx, False))
    assert (await keys(app), shop.outbox()) == (["fails=False"], [])


async def test_a_request_waits_once_for_all_its_rows_and_leaves_the_rest_in_order(
    app, shop, payout, monkeypatch
):
    seconds = iter([0, 0, 0])
    monkeypatch.setattr(outbox, "time", SimpleNamespace(monotonic=lambda: next(seconds, 3)))
    await shop.request(
        lambda tx: [tx.start(payout, Claim(n, Decimal(1)), key=str(n)) for n in range(5)]
    )
    assert await keys(app) == ["0", "1"]
    await shop.database._sweep()
    assert (await keys(app), shop.outbox()) == (list("01234"), [])


async def test_a_start_can_be_for_any_tenant(app, shop, payout):
    own, shop.database = shop.database, shop.database.for_tenant("acme")
    shop.start = shop.database.start
    await shop.request(lambda tx: tx.start(payout, Claim(1, Decimal(1)), key="at once"))
    with dying_after_commit(shop):
        await shop.request(lambda tx: tx.start(payout, Claim(2, Decimal(1)), key="swept"))
    await own._sweep()
    assert (await keys(app), await keys(app.for_tenant("acme"))) == ([], ["at once", "swept"])


async def test_an_erasure_reaches_what_waits_in_the_outbox(app, shop, payout):
    def file(tx):
        tx.send("moved", payload="Ada's address", subject="ada")
        tx.start(payout, Claim(1, Decimal(1)), subject="bo")

    with dying_after_commit(shop):
        await shop.request(file)
    assert len((await app.erase_subject("ada")).events) == 1
    assert shop.outbox() == []
    with pytest.raises(Outstanding):
        await app.erase_subject("bo")


async def left_behind(shop, work):
    with dying_after_commit(shop):
        await shop.request(work)


@pytest.fixture
def letter(app):
    @app.workflow(case=lambda text: ("file", {"file": text[-1]}))
    async def letter(ctx: Context, text: str) -> str:
        return text

    return letter


async def test_an_erasure_made_elsewhere_turns_older_rows_away_and_no_others(app, db, shop, letter):
    case = (await app.cases.open("file", {"file": "1"}, subject="ada")).case
    async with app.worker():
        await (hers := await app.start(letter, "1", key="hers", subject="ada")).result()

    def file(tx):
        tx.start(letter, "tulip2", key="subject", subject="ada")
        tx.start(letter, "tulip1", key="case key")
        tx.start(letter, "tulip3", key="case id", case=case.id)
        tx.send("moved", {"street": "tulip"}, "tulip", subject="ada")
        tx.send("moved", payload="tulip", to=hers.id)
        tx.start(letter, "maple4", key="other", subject="bo")
        tx.start(letter, "maple5", key="nobody's")

    await left_behind(shop, file)
    async with App(db) as command_line:
        await command_line.erase_subject("ada")
        await command_line.for_tenant("acme").erase_subject("bo")
    await left_behind(shop, lambda tx: tx.start(letter, "maple1", key="back", subject="ada"))
    await shop.database._sweep()
    assert (await keys(app), shop.outbox()) == (["back", "hers", "nobody's", "other"], [])
    dead = (await app.events.dead()).items
    assert [each.payload["options"].get("key") for each in dead] == [
        *("subject", "case key", "case id", None, None)
    ]
    assert all("has been erased" in each.reason for each in dead)
    assert traces(db, ["tulip", "maple"]) == {"maple"}


@pytest.mark.parametrize("shop", ["sqlalchemy"], indirect=True)
async def test_a_row_that_races_an_erasure_is_found_or_turned_away(app, db, shop):
    def file(tx, subject):
        for _ in range(5):
            tx.send("moved", payload="tulip", subject=subject)

    async with App(db) as command_line:
        for subject in map(str, range(10)):
            await left_behind(shop, partial(file, subject=subject))
            await asyncio.gather(shop.database._sweep(), command_line.erase_subject(subject))
        await command_line.erase_subject("nobody")
    assert (shop.outbox(), traces(db, ["tulip"])) == ([], set())


class TestWithKeys:
    @pytest.fixture
    async def app(self, db, tmp_path):
        async with App(db, keys=tmp_path / "keys.db") as app:
            yield app

    async def test_a_backup_of_the_outbox_is_unreadable_and_loses_what_is_erased(
        self, app, db, shop, letter, tmp_path
    ):
        def file(tx, name):
            tx.start(letter, f"tulip{name}", key=name, subject=name)
            tx.start(letter, f"tulip{name}", key=name, subject=name)  # a repeat
            tx.start(letter, "tulip0", key=name)  # which is refused
            tx.send("moved", payload="tulip", subject=name)

        await app.runs.list()
        await app.db.backup(tmp_path / "backup.db")
        await left_behind(shop, lambda tx: [file(tx, name) for name in "ab"])
        saved = shop.query("SELECT id, app, request FROM casework_outbox ORDER BY place")
        await shop.database._sweep()
        async with app.worker():
            for name in "ab":
                run = await app.runs.find(key=name)
                assert await app.runs.result(run.id) == f"tulip{name}"
        await left_behind(shop, partial(file, name="c"))
        saved += shop.query("SELECT id, app, request FROM casework_outbox ORDER BY place")
        assert len(saved) == 12
        assert "tulip" not in repr(saved)
        async with App(db, keys=tmp_path / "keys.db") as command_line:
            for name in "ac":
                assert (await command_line.erase_subject(name)).scrubbed
        await shop.database._sweep()  # where the row that names nobody now gets its key
        async with app.worker():
            await until(lambda: not sql(db, "SELECT 1 FROM doomed_keys"))
        assert (await app.db.doctor()).healthy

        async def is_readable(row):
            with suppress(Forgotten):
                return bool(await sealing.unseal(app._database, loads(row[2])["sealed"], row[0]))
            return False

        assert [await is_readable(row) for row in saved] == [
            *(False, False, False, False),
            *(True, False, True, True),
            *(False, False, True, False),
        ]
        for row in saved[:8]:
            shop.query(f"INSERT INTO casework_outbox (id, app, request) VALUES {row!r}")
        async with App(tmp_path / "backup.db", keys=tmp_path / "keys.db") as restored:
            await restored.db.clear_copies(reason="the original is gone")
            relay = outbox.Outbox(restored, shop.database._connector, "default")
            await shop.database._connector.run(relay.sweep)
            assert (await keys(restored), shop.outbox()) == (["b"], [])

    async def test_a_transactions_result_is_unreadable_and_can_be_read_back(self, app, shop):
        def body(tx, name):
            tx.write(name)
            tx.after_commit(look)
            return "tulip"

        def look():
            seen.extend(shop.query("SELECT result FROM casework_transactions"))
            raise ConnectionError  # so that the result is read back from the marker

        seen, book = [], shop.transaction(body)

        @app.workflow
        async def settle(ctx: Context) -> str:
            return await book("a")

        async with app.worker():
            assert await (await app.start(settle)).result() == "tulip"
        ((stored,),) = seen
        assert (shop.rows(), sealing.is_sealed(stored), "tulip" in stored) == (["a"], True, False)


@pytest.mark.parametrize("shop", ["sqlalchemy"], indirect=True)
async def test_a_refusal_is_about_the_subject_of_the_run_or_case_it_was_for(app, shop, payout):
    await app.cases.open("claim", {"claim": "9"}, subject="bo")
    case = await app.cases.find({"claim": "9"})
    async with app.worker():
        await (
            run := await app.start(payout, Claim(1, Decimal(1)), key="a", subject="ada")
        ).result()
        await (await app.start(payout, Claim(2, Decimal(1)), key="b")).result()

    def file(tx):
        tx.start(payout, Claim(1, Decimal(2)), key="a")
        tx.send("address", payload="Ada's", to=run.id)
        tx.start(payout, Claim(9, Decimal(2)), key="b")
        tx.start(payout, Claim(3, Decimal(2)), key="b", case=case.id)

    await shop.request(file)
    for subject, left in [("cy", 4), ("ada", 2), ("bo", 0)]:
        await app.erase_subject(subject)
        assert len((await app.events.dead()).items) == left


async def test_rows_left_by_a_crash_move_once_however_many_race(app, shop, payout):
    with dying_after_commit(shop):
        await shop.request(lambda tx: [tx.start(payout, Claim(n, Decimal(1))) for n in range(5)])
    assert await keys(app) == []
    left = shop.query("SELECT id, app, request FROM casework_outbox")
    await asyncio.gather(*(shop.database._sweep() for _ in range(3)))
    for row in left:  # as if the mover had died before it could delete them
        shop.query(
            f"INSERT INTO casework_outbox (id, app, request) VALUES {row!r}".replace("\\\\", "\\")
        )
    async with app.worker():
        await until(lambda: not shop.outbox())
    assert len((await app.runs.list()).items) == 5


async def test_a_refusal_after_the_commit_is_a_dead_letter_that_erasure_reaches(app, shop, payout):
    first = await app.start(payout, Claim(1, Decimal(1)), key="claim")

    def file(tx):
        tx.start(payout, Claim(1, Decimal(2)), key="claim", subject="customer:1")
        tx.send("unwanted", to=first.id)
        tx.start(payout, Claim(1, Decimal(1)), key="claim")  # a repeat, which is no conflict
        tx.start(payout, Claim(2, Decimal(2)), key="next")

    await shop.request(file)
    assert (await keys(app), shop.outbox()) == (["claim", "next"], [])
    start, send = (await app.events.dead()).items
    assert (start.kind, start.payload["input"]["amount"]) == ("start.refused", 2)
    assert "started with another input" in start.reason
    assert (send.kind, send.payload["kind"]) == ("send.refused", "unwanted")
    with pytest.raises(Invalid, match="only records a refusal"):
        await app.events.resend(start.id, source=start.source)
    await app.erase_subject("customer:1")
    assert [letter.kind for letter in (await app.events.dead()).items] == ["send.refused"]


async def test_a_copy_of_the_store_takes_no_row_until_an_operator_answers(app, shop, payout):
    await app.start(payout, Claim(1, Decimal(1)), key="old")
    await app.db.mark_copies()
    await shop.request(lambda tx: tx.start(payout, Claim(2, Decimal(1)), key="new"))
    await shop.database._sweep()
    assert (await keys(app), len(shop.outbox())) == (["old"], 1)
    await app.db.clear_copies(reason="the original is gone")
    await shop.database._sweep()
    assert (await keys(app), shop.outbox()) == (["new", "old"], [])


async def test_a_commit_succeeds_while_the_store_is_away_and_its_row_waits(app, shop_db, payout):
    away = App("/dev/null/casework.db")
    away.workflow(payout)
    shop = shops.shop_of("sqlalchemy", away, shop_db)
    await shop.set_up()
    await shop.request(lambda tx: tx.start(payout, Claim(1, Decimal(1)), key="late"))
    other = shops.shop_of("sqlalchemy", app, shop_db, name="another store's")
    await other.database._sweep()
    assert len(shop.outbox()) == 1
    back = shops.shop_of("sqlalchemy", app, shop_db)
    await back.database._sweep()
    assert await keys(app) == ["late"]
    for each in (shop, other, back, away):
        await each.close()


@pytest.mark.parametrize("shop", ["django"], indirect=True)
async def test_a_plain_start_or_send_inside_atomic_is_refused(app, shop, payout):
    from asgiref.sync import async_to_sync

    claim = Claim(1, Decimal(1))
    for mistake, right in [
        (lambda _: app.sync(app.start(payout, claim)), "start"),
        (lambda _: asyncio.run(app.start(payout, claim)), "start"),
        (lambda _: async_to_sync(app.start)(payout, claim), "start"),
        (lambda _: app.sync(app.events.send("filed")), "send"),
    ]:
        with pytest.raises(Invalid, match=rf"call {right}\(...\) of your .*django.Database"):
            await shop.request(mistake)
    await shop.request(
        lambda tx: tx.after_commit(lambda: app.sync(app.start(payout, claim, key="a")))
    )
    await shop.outside(lambda: app.sync(app.start(payout, claim, key="b")))
    await shop.outside(lambda: shop.start(payout, claim, key="c"))
    assert await keys(app) == ["a", "b", "c"]


@pytest.mark.parametrize("shop", ["django"], indirect=True)
async def test_djangos_migration_matches_its_models(shop):
    from django.core.management import call_command

    await shop.outside(lambda: call_command("makemigrations", check=True, dry_run=True))


@pytest.mark.parametrize("shop", ["sqlalchemy"], indirect=True)
async def test_a_start_from_a_call_names_its_run_whoever_moves_it(app, db, shop):
    @app.workflow
    async def letter(ctx: Context, name: str) -> str:
        return name

    book = shop.transaction(lambda tx, name: tx.start(letter, name, key="letter", subject="ada"))

    @app.workflow
    async def settle(ctx: Context) -> str:
        await book("Ada")
        return "Ada"

    with dying_after_commit(shop):
        async with app.worker():
            await (maker := await app.start(settle)).result()
            run = await until(lambda: app.runs.find(key="letter"))
            await app.runs.result(run.id)
    assert sql(db, "SELECT made_by FROM subjects WHERE id = ?", run.id) == [(maker.id,)]
