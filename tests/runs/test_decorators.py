import functools
import inspect
from datetime import timedelta

import pytest

from casework import App, Conflict, Invalid, RunFailed

from support.scenes import only_call, start_calling


@pytest.fixture
def unused(sqlite_db):
    return App(sqlite_db)


async def pay(invoice: str, *, cents: int = 5) -> str:
    """Pays."""
    return f"{invoice}: {cents}"


@pytest.mark.parametrize("kind", ["step", "effect"])
def test_a_call_keeps_its_name_signature_and_docstring(unused, kind):
    decorated = getattr(unused, kind)(pay)
    assert (decorated.__name__, decorated.__doc__) == ("pay", "Pays.")
    assert inspect.signature(decorated) == inspect.signature(pay)


def test_a_clash_of_names_is_refused_and_another_name_avoids_it(unused):
    async def settle(ctx):
        pass

    unused.step(pay)
    unused.workflow(settle)
    for decorator, function in [
        (unused.step, pay),
        (unused.effect, pay),
        (unused.workflow, settle),
    ]:
        with pytest.raises(Conflict, match="name="):
            decorator(function)
    unused.effect(name="pay_again")(pay)


def test_apps_share_no_registry(sqlite_db):
    assert App(sqlite_db).step(pay) is not App(sqlite_db).step(pay)


@pytest.mark.parametrize(
    "options",
    [
        {"retries": -1},
        {"retries": 1.5},
        {"retries": True},
        {"backoff": "1s"},
        {"backoff": timedelta(seconds=-1)},
        {"timeout": 0},
        {"timeout": None},
        {"timeout": float("inf")},
        {"settle": float("nan")},
        {"idempotent": "yes"},
        {"on_doubt": "retry"},
        {"check": "find_payment"},
        {"check": lambda: None},
        {"fails_on": ValueError("an instance")},
        {"fails_on": "ValueError"},
        {"retry_on": KeyboardInterrupt},
        {"ignore": "client"},
        {"ignore": 5},
        {"name": " "},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_refused_by_name_when_the_effect_is_defined(unused, options):
    with pytest.raises(Invalid, match=next(iter(options))):
        unused.effect(**options)(pay)
    unused.effect(pay)


def test_an_exception_cannot_mean_both_to_fail_and_to_retry(unused):
    with pytest.raises(Invalid, match="OSError"):
        unused.effect(fails_on=OSError, retry_on=OSError)(pay)


def test_what_cannot_be_a_step_is_refused(unused):
    def lines():
        yield

    for function, message in [
        (lines, "generator"),
        ("pay", "by keyword"),
        (functools.partial(pay, "INV-7"), "name="),
    ]:
        with pytest.raises(Invalid, match=message):
            unused.step(function)


def test_a_workflow_is_async_and_takes_ctx_and_at_most_one_input(unused):
    def plain(ctx): ...
    async def bare(): ...
    async def two(ctx, a, b): ...
    async def keyword(ctx, *, a): ...
    async def starred(*args): ...

    for function in [plain, bare, two, keyword, starred]:
        with pytest.raises(Invalid, match=function.__name__):
            unused.workflow(function)


@pytest.mark.parametrize("options", [{"concurrency": 0}, {"lease": 0}, {"grace": -1}])
def test_a_bad_option_of_a_worker_is_refused(unused, options):
    with pytest.raises(Invalid, match=next(iter(options))):
        unused.worker(**options)


async def test_given_names_are_the_ones_stored(app, worker):
    transfer = app.effect(name="bank.transfer")(functools.partial(pay, cents=9))

    @app.workflow(name="billing.settle")
    async def settle(ctx, invoice="INV-1"):
        return await transfer(invoice)

    run = await app.start("billing.settle")
    assert await run.result() == "INV-1: 9"
    assert (await app.runs.get(run.id)).workflow == "billing.settle"
    assert (await only_call(app, run)).name == "bank.transfer"


async def test_a_bound_method_and_a_callable_object_can_be_calls(app, worker):
    class Bank:
        def balance(self, account):
            return f"balance of {account}"

        async def __call__(self, what):
            return f"paid {what}"

    balance, transfer = app.step(Bank().balance), app.effect(name="transfer")(Bank())

    @app.workflow
    async def settle(ctx):
        return await transfer(await balance("A"))

    assert await (await app.start(settle)).result() == "paid balance of A"


async def test_calling_an_effect_with_the_wrong_arguments_fails_without_doubt(app, worker):
    @app.effect
    async def ping():
        pass

    run = await start_calling(app, ping)
    with pytest.raises(RunFailed, match="TypeError"):
        await run.result()
    assert not await app.runs.history(run.id)
