"""Functions as people define them: wrapped, as methods, and again in a notebook."""

import functools

import pytest

from casework import App, Conflict, Invalid, Observation, RunFailed
from casework.testing import harness

from support.graphs import graph
from support.replay import finish


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def audited(function):
    async def wrapper(ctx):
        return f"audited {await function(ctx)}"

    return wrapper


def run_cell(source, names):
    exec(compile(source, "<cell>", "exec"), names)


@pytest.mark.parametrize("decorator", [traced, audited, functools.partial])
async def test_a_workflow_whose_decorator_would_be_skipped_is_not_started(app, decorator):
    @decorator
    @app.workflow
    async def payroll(ctx): ...

    module = {"app": app, "decorator": decorator}
    run_cell("@decorator\n@app.workflow\nasync def bonus(ctx): ...", module)
    for workflow in ("payroll", payroll, "bonus", module["bonus"]):
        with pytest.raises(Invalid, match=r"put @app\.workflow on top"):
            await app.start(workflow)
    assert not await app.runs.list()


@pytest.mark.parametrize("decorator", [traced, audited])
async def test_a_graph_that_would_skip_a_handlers_decorator_is_not_published(app, decorator):
    module = {"app": app, "decorator": decorator}
    run_cell("@decorator\n@app.effect\nasync def above(value): ...", module)
    run_cell("@app.effect(name='below')\n@decorator\nasync def below(value): ...", module)
    await app.graphs.deploy(graph({"a": "below"}))
    with pytest.raises(Invalid, match=r"put @app\.effect on top"):
        await app.graphs.deploy(graph({"a": "above"}))


async def test_a_decorator_below_a_workflow_runs_and_one_above_may_merely_register(app):
    listed = []

    @lambda function: listed.append(function) or function
    @app.workflow(name="payroll")
    @traced
    @audited
    async def payroll(ctx):
        return "work"

    assert await finish(app, "payroll") == "audited work"


async def test_a_workflow_is_a_method_only_of_an_instance(app):
    class Office:
        city = "Bern"

        async def open_up(self, ctx, day: int):
            return self.city, day

        async def close(self, ctx): ...

    for method in (Office.open_up, Office.close):
        with pytest.raises(Invalid, match=r"app\.workflow\(instance\.method\)"):
            app.workflow(method)
    app.workflow((office := Office()).open_up)
    assert await finish(app, office.open_up, "1") == ("Bern", 1)


async def test_a_call_that_is_a_method_says_what_to_do_about_self(app):
    class Bank:
        @app.effect
        def pay(self): ...

        @app.effect(ignore="self")
        def refund(self):
            return type(self).__name__

    @app.workflow
    async def use(ctx, method):
        return await getattr(Bank(), method)()

    assert await finish(app, use, "refund") == "Bank"
    with pytest.raises(RunFailed, match=r"app\.effect\(instance\.method\), or add ignore='self'"):
        await finish(app, use, "pay")


async def test_an_operations_methods_may_be_behind_a_pass_through_decorator(db):
    app, cancelled = App(db), []

    @app.operation
    class Render:
        @traced
        async def submit(self, job: str) -> str:
            return job

        @traced
        async def observe(self, job: str) -> Observation[int]:
            if job == "short":
                return Observation.succeeded("90")
            return Observation.cancelled() if cancelled else Observation.running()

        @traced
        async def cancel(self, job: str):
            cancelled.append(job)

    @app.workflow
    async def film(ctx, job):
        return await Render(job)

    async with harness(app, db=db) as t:
        short, long = await app.start(film, "short"), await app.start(film, "long")
        await t.advance(20)
        await app.runs.cancel(long.id, by="ann")
        await t.advance(20)
        assert (await short.result(0), cancelled) == (90, ["long"])


CELL = """
@app.step
def price():
    return {}

@app.workflow(concurrency={})
async def quote(ctx):
    return await price()
"""


async def test_running_a_cell_again_replaces_its_functions_even_under_a_worker(app):
    notebook = {"app": app}
    run_cell(CELL.format(100, 1), notebook)
    first = notebook["quote"]
    async with app.worker():
        assert await (await app.start(first)).result() == 100
        run_cell(CELL.format(120, None), notebook)
        for workflow in ("quote", notebook["quote"], first):
            assert await (await app.start(workflow)).result() == 120


def test_two_functions_of_one_name_still_clash(sqlite_db):
    cell, app = CELL.format(100, None), App(sqlite_db)
    with pytest.raises(Conflict):
        run_cell(cell + cell, notebook := {"app": app})
    with pytest.raises(Conflict):
        run_cell(cell, {"app": app})  # another module
    with pytest.raises(Conflict):
        run_cell("@app.step(name='price')\ndef cost(): ...", notebook)
