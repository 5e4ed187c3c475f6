import logging
from collections import Counter

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from casework import RunFailed

from support import PATIENCE, reaches
from support.scenes import Declined, scripted, start_calling

SECRET = "account 4711"


@pytest.fixture
def tracing(monkeypatch):
    """Turns tracing on, and returns the exporter. A provider that is set cannot be unset."""

    def turn_on(sampler=None):
        exporter, provider = InMemorySpanExporter(), TracerProvider(sampler)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
        return exporter

    return turn_on


def register(app):
    @app.step(retries=1, backoff=0)
    async def read(account: str) -> str:
        with trace.get_tracer("user").start_as_current_span("query"):
            pass
        if not failures:
            failures.append(account)
            raise Declined(account)
        return account

    @app.effect
    async def pay(account: str) -> str:
        return account

    @app.workflow
    async def payment(ctx, account: str):
        return await pay(account)

    @app.workflow
    async def settle(ctx, account: str):
        await read(account)
        await ctx.wait_for("goods")
        return await ctx.child(payment, account)

    failures = []


async def across_a_restart(app, run):
    async with app.worker():
        await reaches(app, run, "waiting", "goods")
    await app.events.send("goods", payload=SECRET, to=run.id)
    async with app.worker():
        assert await run.result(PATIENCE) == SECRET


async def test_one_trace_goes_on_over_a_restart_repeats_no_span_and_holds_no_content(app, tracing):
    exporter = tracing()
    register(app)
    with trace.get_tracer("user").start_as_current_span("request") as request:
        run = await app.start("settle", SECRET, key=SECRET)
    await across_a_restart(app, run)

    spans = exporter.get_finished_spans()
    assert sorted(span.name for span in spans) == [
        "child payment",
        "effect pay",
        "query",
        "query",
        "request",
        "run payment",
        "run settle",
        "start settle",
        "step read",
        "step read",
        "wait goods",
    ]
    assert {span.context.trace_id for span in spans} == {request.get_span_context().trace_id}
    reads = [span for span in spans if span.name == "step read"]
    assert [span.status.is_ok for span in reads] == [False, True]
    assert [dict(span.attributes)["casework.attempt"] for span in reads] == [1, 2]
    assert {span.attributes["casework.run_id"] for span in reads} == {run.id}
    queries = [span.parent.span_id for span in spans if span.name == "query"]
    assert queries == [span.context.span_id for span in reads]
    assert not any(SECRET in span.to_json() for span in spans)


async def test_a_run_started_where_nothing_traced_still_makes_one_trace(app, tracing):
    register(app)
    run = await app.start("settle", SECRET)
    exporter = tracing()
    await across_a_restart(app, run)
    spans = exporter.get_finished_spans()
    assert {"run settle", "effect pay"} <= {span.name for span in spans}
    assert len({span.context.trace_id for span in spans}) == 1


async def test_logs_name_the_run_and_the_call_and_quote_nothing(app, caplog):
    caplog.set_level(logging.INFO, "casework")
    run = await start_calling(app, scripted(app.effect, "pay", Declined(SECRET), fails_on=Declined))
    async with app.worker():
        with pytest.raises(RunFailed):
            await run.result(PATIENCE)
    attempt, failure = (each for each in caplog.records if vars(each).get("run_id") == run.id)
    assert attempt.message == (
        f"run {run.id}: attempt 1 of effect pay (call 1) did not succeed (refused)"
    )
    assert (attempt.call, attempt.workflow, attempt.tenant) == (1, "settle", "default")
    assert failure.message.startswith(f"run {run.id} of settle has failed with Declined")
    assert SECRET not in caplog.text


@pytest.mark.parametrize("share", [0, 0.5, 1])
async def test_the_sampler_decides_on_runs_that_were_started_untraced(app, tracing, share):
    @app.step
    async def work() -> None: ...

    @app.workflow
    async def part(ctx):
        await work()

    @app.workflow
    async def job(ctx):
        await ctx.child(part)

    runs = [await app.start(job) for _ in range(24 if share == 0.5 else 2)]
    exporter = tracing(ParentBasedTraceIdRatio(share))
    async with app.worker():
        for run in runs:
            await run.result(timeout=PATIENCE)
    traces = Counter(span.context.trace_id for span in exporter.get_finished_spans())
    assert len(traces) in {0: [0], 0.5: range(1, len(runs)), 1: [len(runs)]}[share]
    assert len(set(traces.values())) <= 1  # each is whole
