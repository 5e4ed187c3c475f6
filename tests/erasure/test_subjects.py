import asyncio
from dataclasses import fields

import pytest

from casework import Erased, Outstanding
from casework.erasure import service

from support import reaches, until
from support.memories import finished, note, recalled, register_reader, waiting_reader
from support.scenes import Gate, register_echo, scripted


async def test_one_call_erases_all_that_is_about_a_subject_and_nothing_else(app, worker):
    register_reader(app)

    @app.workflow
    async def helper(ctx):
        await ctx.events.send("done", id=ctx.run_id)
        return [(await ctx.cases.open("claim")).case.id, (await ctx.tasks.open("Pay?")).id]

    @app.workflow(case=lambda name: ("customer", {"name": name}))
    async def serve(ctx, name):
        return ctx.case_id, *await ctx.child(helper)

    made = {}
    for name in ("ada", "bob"):
        memory, run = await note(app, subject=name), await finished(app, serve, name, subject=name)
        (child,), (*cases, task) = await app.runs.list(parent=run.id), await run.result()
        await app.events.send("paid", id=name, subject=name)
        made[name] = Erased(
            memories={memory.id: (1,)},
            runs=tuple(sorted([run.id, child.id])),
            cases=tuple(sorted(cases)),
            events=tuple(sorted([("app", child.id), ("app", name)])),
            tasks=(task,),
        )
    assert await app.erasures.preview("ada") == made["ada"]
    receipt = await app.erase_subject("ada")
    assert Erased(*(getattr(receipt, field.name) for field in fields(Erased))) == made["ada"]
    assert await app.erasures.preview("ada") == Erased()
    assert await app.erasures.preview("bob") == made["bob"]


async def test_a_run_is_found_even_after_the_memory_that_it_copied_has_gone(app, clock):
    register_reader(app)
    await note(app, keep_for=60)
    async with app.worker():
        run = await finished(app, "reader")
    clock.advance(seconds=60)
    assert (await app.memory.sweep()).forgotten == 1
    assert (await app.erase_subject("ada")).runs == (run.id,)


async def test_a_live_run_blocks_it_unless_told_to_cancel(app, worker):
    register_reader(app)
    await note(app, id="m")
    run = await waiting_reader(app)
    with pytest.raises(Outstanding, match=run.id):
        await app.erase_subject("ada")
    assert await recalled(app) == ["m"]
    first = await app.erase_subject("ada", cancel_live=True)
    await reaches(app, run, "cancelled")
    assert (first.count, first.runs + first.pending) == (1, (run.id,))


async def test_runs_are_cancelled_and_erased_without_a_worker(app):
    register_reader(app)
    await note(app)
    async with app.worker():
        parked = await waiting_reader(app)
    queued = await app.start(register_echo(app), subject="ada")
    receipt = await app.erase_subject("ada", cancel_live=True)
    assert (receipt.runs, receipt.pending) == (tuple(sorted([parked.id, queued.id])), ())
    for run in (parked, queued):
        await app.runs.verify(run.id)


async def test_an_erasure_finishes_with_what_was_pending_and_what_that_wrote_since(
    app, worker, monkeypatch
):
    monkeypatch.setattr(service, "_CANCEL_TIMEOUT_SECONDS", 0)
    pay = scripted(app.effect, "pay", gate := Gate("paid"))

    @app.workflow(case=lambda name: ("customer", {"name": name}))
    async def serve(ctx, name):
        try:
            await pay()
            await ctx.wait_for("never")
        except asyncio.CancelledError:
            case = await ctx.cases.get(ctx.case_id)
            await ctx.cases.put_state(case.id, f"refunded {name}", version=case.version)
            raise

    run = await app.start(serve, "ada", subject="ada")
    await gate.entered()
    first = await app.erase_subject("ada", cancel_live=True)
    assert (first.runs, first.pending) == ((), (run.id,))
    gate.open()
    case_id = (await reaches(app, run, "cancelled")).case_id

    async def closed():
        return not (await app.erasures.get(first.id)).open

    await until(closed)
    assert (await app.erasures.get(first.id)).runs == (run.id,)
    case = await app.cases.get(case_id)
    assert (case.state, case.version) == (None, 3)  # erased, written, and erased again
    assert await app.erasures.preview("ada") == Erased()
