"""An external id that two calls have linked may be one payment that was booked for both."""

import asyncio

import pytest

from casework import current_call

from support.scenes import Busy


@pytest.fixture
def pay_out(app):
    @app.effect(retry_on=Busy, backoff=0)
    async def pay(attempts: int) -> None:
        current_call().link("tx-1")
        if current_call().attempt < attempts:
            raise Busy

    @app.workflow
    async def pay_out(ctx, attempts: int = 1):
        await pay(attempts)

    return pay_out


async def finished(app, workflow, *given):
    run = await app.start(workflow, *given)
    await run.result()
    return await app.runs.get(run.id)


async def test_the_first_link_is_given_both_are_kept_and_the_second_run_is_flagged(
    app, worker, pay_out
):
    first, second = await finished(app, pay_out), await finished(app, pay_out)
    assert (await app.runs.linked("tx-1")).run_id == first.id
    assert (await app.runs.get(first.id)).flag is None
    assert first.id in second.flag
    for run in (first, second):
        assert "tx-1" in repr(await app.runs.history(run.id))
    await app.runs.resume(second.id)
    assert (await app.runs.get(second.id)).flag is None
    assert (await app.db.doctor()).healthy


async def test_of_runs_that_race_to_link_an_id_all_but_the_first_are_flagged(app, worker, pay_out):
    runs = await asyncio.gather(*(finished(app, pay_out) for _ in range(6)))
    assert [run.id for run in runs if not run.flag] == [(await app.runs.linked("tx-1")).run_id]


async def test_a_calls_own_attempts_and_other_tenants_may_link_the_same_id(app, worker, pay_out):
    assert (await finished(app, pay_out, 2)).flag is None
    assert (await app.runs.linked("tx-1")).attempt == 2
    assert (await finished(app.for_tenant("other"), pay_out)).flag is None
