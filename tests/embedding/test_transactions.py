import threading
from decimal import Decimal

import pytest

from casework import Context, Invalid, current_call
from casework.codec import failures
from casework.testing import harness

from support import until

pytestmark = pytest.mark.slow


def workflow_of(app, book):
    @app.workflow
    async def settle(ctx: Context, name: str):
        try:
            return await book(name)
        except (ValueError, Invalid) as error:
            return f"{type(error).__name__}: {error}"

    return settle


def results(shop):
    return [result for (result,) in shop.query("SELECT result FROM casework_transactions")]


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_writes_commit_once_across_a_crash_and_leave_no_content(app, db, shop, moment):
    def body(tx, name):
        tx.write(name)
        return {"amount": Decimal("1.10")}

    settle = workflow_of(app, book := shop.transaction(body))
    async with harness(app, db=db) as test:
        test.crash(**{moment: book})
        run = await app.start(settle, "a")
        await test.advance(120)
        assert await run.result(timeout=0) == {"amount": Decimal("1.10")}
        assert shop.rows() == ["a"]
        await test.idle()
        assert results(shop) == [None]


async def test_an_exception_rolls_back_and_reaches_the_workflow(app, shop):
    def body(tx, name):
        tx.write(name)
        tx.send("booked")
        if name == "raises":
            raise ValueError("no")
        if name == "commits":
            tx.session.commit()
        if name == "commits beneath":
            tx.session.connection().commit()
        if name == "rolls back":
            tx.session.rollback()
        return object()

    settle = workflow_of(app, shop.transaction(body))
    wanted = {"raises": "ValueError: no", "returns": "cannot be stored"}
    if hasattr(shop, "sessions"):
        wanted["commits"] = wanted["commits beneath"] = "must not commit"
        wanted["rolls back"] = "raise an error instead"
    async with app.worker():
        for name, text in wanted.items():
            assert text in await (await app.start(settle, name)).result(timeout=30)
    await shop.request(lambda tx: tx.write("later"))  # on a connection that one of those had
    assert (shop.rows(), results(shop), shop.outbox()) == (["later"], [], [])


def test_djangos_validation_errors_keep_their_messages_and_codes():
    from django.core.exceptions import ValidationError
    from django.utils.functional import lazystr

    def seen(error):
        parts = error.error_dict["iban"] if hasattr(error, "error_dict") else error.error_list
        return str(error), error.messages, [(each.code, each.messages) for each in parts]

    one = ValidationError(lazystr("%(got)s is too long"), "max_length", {"got": "100%"})
    for error in (one, ValidationError([one, "no"]), ValidationError({"iban": [one], "to": "no"})):
        assert seen(failures.rebuild(failures.capture(error), "a row")) == seen(error)


async def test_an_error_after_the_commit_does_not_count_as_failure(app, shop):
    def fail():
        raise ValueError("a hook")

    def body(tx, name):
        tx.write(name)
        tx.after_commit(fail)
        return "booked"

    settle = workflow_of(app, shop.transaction(body))
    async with app.worker():
        assert await (await app.start(settle, "a")).result(timeout=30) == "booked"
    assert shop.rows() == ["a"]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
async def test_a_lost_connection_is_tried_again_without_a_person(app, shop):
    def body(tx, name):
        tx.write(name)
        attempt = current_call().attempt
        if attempt <= 4:
            shop.query(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks"
                " WHERE relation = 'entries'::regclass"
            )
        return attempt

    settle = workflow_of(app, shop.transaction(body))
    async with harness(app) as test:
        run = await app.start(settle, "a")
        await test.advance(600)
        assert await run.result(timeout=0) == 5
    assert shop.rows() == ["a"]


@pytest.mark.parametrize("shop", ["sqlalchemy", "django"], indirect=True)
async def test_an_attempt_that_wakes_after_its_check_commits_nothing(app, shop):
    """Even though no later attempt has committed, which would have stopped it too."""
    thaw, calls = threading.Event(), []
    markers = shop.database._markers
    attempt = markers._attempt

    def frozen(definition, *rest):
        calls.append((definition, current_call()))
        assert thaw.wait(30)
        try:
            return attempt(definition, *rest)
        finally:
            calls.append(shop.rows())

    markers._attempt = frozen
    settle = workflow_of(app, shop.transaction(lambda tx, name: tx.write(name)))
    async with app.worker():
        await app.start(settle, "a")
        await until(lambda: calls)
        answer = await shop.database._connector.run(lambda: markers._check(*calls[0]))
        assert type(answer).__name__ == "NotLanded"
        thaw.set()
        await until(lambda: len(calls) > 1)
    assert calls[1] == []


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
@pytest.mark.parametrize("shop", ["django"], indirect=True)
@pytest.mark.parametrize("manner", ["def", "async def"])
async def test_no_call_inherits_a_connection_that_the_server_has_dropped(app, shop, manner):
    from asgiref.sync import sync_to_async

    def write(name):
        shop.write(name)
        shop.query(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE query LIKE 'INSERT INTO entries%'"
        )

    async def write_async(name):
        await sync_to_async(write)(name)

    step = app.step(write if manner == "def" else write_async)

    @app.workflow
    async def twice(ctx: Context):
        await step("a")
        await step("b")

    async with app.worker(threads=1):
        await (await app.start(twice)).result(timeout=30)
    assert shop.rows() == ["a", "b"]
