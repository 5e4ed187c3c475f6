"""Graphs that are built by hand: nodes, interrupts, subgraphs and threads."""

import asyncio
import operator
import time
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest

from casework import Actor, Approval, Excluded, Invalid, RunFailed, current_call

from support import PATIENCE, reaches, sql, until
from support.frameworks import langchain_model
from support.replay import finish, force_rebuilds

pytestmark = pytest.mark.slow

FIONA = Actor("fiona", roles=["finance"])


class State(TypedDict):
    log: Annotated[list, operator.add]


def graph_of(*nodes, side_by_side=False, **options):
    from langgraph.graph import START, StateGraph

    builder, before = StateGraph(State), START
    for number, node in enumerate(nodes):
        builder.add_node(name := f"node{number}", node, **options).add_edge(before, name)
        before = START if side_by_side else name
    return builder.compile()


def serve(app, graph, given=None, **options):
    from casework.integrations.langgraph import Durable

    support = Durable(app, graph, name="support", approvers=["finance"], **options)

    @app.workflow
    async def chat(ctx, thread: str | None = None):
        config = thread and {"configurable": {"thread_id": thread}}
        state = await support.ainvoke(given or {"log": ["asked"]}, config)
        return state.get("log") or [message.text for message in state["messages"]]


def bank(app, **options):
    paid = []

    @app.effect(**options)
    async def pay(what: str) -> str:
        paid.append(what)
        return f"paid {what}"

    return pay, paid


async def decide(app, proposal, **verdict):
    async def asked():
        return [task for task in await app.tasks.list() if task.proposal == proposal]

    [task] = await until(asked)
    await app.tasks.decide(task.id, FIONA, **{"approved": True} | verdict)
    return task


@pytest.mark.parametrize("inside", ["the graph", "a subgraph"])
async def test_an_effect_before_an_interrupt_or_beside_one_happens_once(app, monkeypatch, inside):
    from langgraph.types import interrupt

    force_rebuilds(monkeypatch)
    pay, paid = bank(app)

    async def pays_and_asks(state):
        return {"log": [await pay("before"), interrupt({"amount": 5}), bool(interrupt("Sure?"))]}

    async def pays(state):
        return {"log": [await pay("beside")]}

    def asks(state):
        return {"log": [interrupt("Now?")]}

    graph = graph_of(pays_and_asks, pays, asks, side_by_side=True)
    serve(app, graph if inside == "the graph" else graph_of(graph))
    async with app.worker():
        run = await app.start("chat", subject="customer:42")
        task = await decide(app, "Now?")
        assert (task.kind, task.summary) == ("agent_interrupt", "Now?")
        with pytest.raises(Excluded):
            await app.tasks.decide(task.id, Actor("customer:42", roles=["finance"]), approved=True)
        await decide(app, {"amount": 5}, amendment={"amount": 4})
        await decide(app, "Sure?", approved=False)
        log = await run.result(timeout=PATIENCE)
    assert log[-5:] == ["paid before", {"amount": 4}, False, "paid beside", True]
    assert sorted(paid) == ["before", "beside"]


@pytest.mark.parametrize("inside", ["the graph", "a subgraph"])
async def test_a_pass_that_is_made_again_sends_neither_its_input_nor_an_answer_twice(
    app, clock, monkeypatch, inside
):
    from langgraph.types import interrupt

    from casework.integrations.langgraph import durable

    advance = durable._Invocation._advance

    async def lost_once(invocation):
        kept = await advance(invocation)
        if current_call().attempt == 1:
            raise ConnectionError
        return kept

    async def ticking(condition):
        clock.advance(seconds=1)
        return await condition()

    def asks_twice(state):
        return {"log": [interrupt("First?"), bool(interrupt("Second?"))]}

    monkeypatch.setattr(durable._Invocation, "_advance", lost_once)
    graph = graph_of(asks_twice)
    serve(app, graph if inside == "the graph" else graph_of(graph))
    async with app.worker():
        run = await app.start("chat")
        for question, approved in (("First?", True), ("Second?", False)):
            await until(lambda: ticking(app.tasks.list))
            await decide(app, question, approved=approved)
        await until(lambda: ticking(lambda: app.runs.list(status="completed")))
    assert await run.result() == ["asked"] * (1 + (inside == "a subgraph")) + [True, False]


async def test_a_model_request_before_an_effect_in_one_node_is_made_once(sqlite_app, api):
    pay, paid = bank(sqlite_app)
    model = langchain_model(api.url)
    api.turns = [[("pay", {})]]

    async def node(state):
        reply = await model.ainvoke("Whom?")
        return {"log": [await pay(reply.tool_calls[0]["id"])]}

    serve(sqlite_app, graph_of(node), price=lambda reply: 1)
    assert await finish(sqlite_app, "chat") == ["asked", f"paid {paid[0]}"]
    [run] = await sqlite_app.runs.list()
    assert (len(api.requests), len(paid), run.spent) == (1, 1, 1)


async def test_a_node_that_langgraph_retries_does_not_pay_again(sqlite_app):
    from langgraph.types import RetryPolicy

    (pay, paid), errors = bank(sqlite_app), [ConnectionError()]

    async def node(state):
        said = await pay("once")
        if errors:
            raise errors.pop()
        return {"log": [said]}

    serve(sqlite_app, graph_of(node, retry_policy=RetryPolicy(0, jitter=False)))
    assert (await finish(sqlite_app, "chat"), paid) == (["asked", "paid once"], ["once"])


def tool_loop(api, *tools):
    """As in LangGraph's tutorial: a blocking node, and a `ToolNode` that reports every error."""
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = langchain_model(api.url).bind_tools(tools)
    builder = StateGraph(MessagesState)
    builder.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(tools, handle_tool_errors=True))
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    return builder.add_conditional_edges("agent", tools_condition).compile()


async def test_a_tool_node_makes_each_of_its_effects_once(sqlite_app, api):
    app = sqlite_app
    pay, paid = bank(app, approval=Approval(when=lambda what: what == "much"))
    pay.__doc__ = "Pays."
    api.turns = [[("pay", {"what": what}) for what in ("little", "much", "little")]]
    serve(app, tool_loop(api, pay), {"messages": ["Help!"]}, price=lambda reply: 1)
    async with app.worker():
        run = await app.start("chat", by="sam")
        await decide(app, {"what": "much"}, approved=False)
        said = await run.result(timeout=PATIENCE)
    assert said[2:5] == ["paid little", "This call was denied.", "paid little"]
    assert (paid, (await app.runs.get(run.id)).spent) == (["little"] * 2, 2)


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_tools_that_are_effects_side_by_side_in_one_node_happen_once_each(app, api, kind):
    paid = []

    def blocking(amount: int) -> str:
        """Pays back."""
        paid.append(amount)
        time.sleep(0.2)  # for longer than its node lasts
        return "refunded"

    async def awaiting(amount: int) -> str:
        """Pays back."""
        return await asyncio.to_thread(blocking, amount)

    tool = blocking if kind == "def" else awaiting
    api.turns = [[(tool.__name__, {"amount": amount}) for amount in (1, 2)]]
    serve(app, tool_loop(api, tool), {"messages": ["Help!"]}, effects={tool.__name__: {}})
    assert ((await finish(app, "chat"))[2:4], sorted(paid)) == (["refunded"] * 2, [1, 2])


async def test_a_tool_that_its_node_cancels_is_in_doubt(sqlite_app):
    from langchain_core.tools import tool

    app, paid = sqlite_app, []

    @tool
    async def refund(amount: int) -> str:
        """Pays back."""
        paid.append(amount)
        timeouts[-1].reschedule(0)
        await asyncio.Event().wait()

    async def node(state):
        async with asyncio.timeout(None) as timeout:
            timeouts.append(timeout)
            await refund.ainvoke({"amount": 480})

    timeouts = []
    serve(app, graph_of(node), effects={"refund": {}})
    async with app.worker():
        await reaches(app, await app.start("chat"), "needs_repair", "refund")
    assert paid == [480]


@pytest.mark.parametrize("way", ["except", "finally", "gather", "around a subgraph"])
async def test_a_node_that_handles_errors_makes_its_effects_in_order(sqlite_app, way):
    pay, paid = bank(sqlite_app)

    async def pays(state):
        return {"log": [await pay("first")]}

    inner = graph_of(pays).builder.compile(checkpointer=True)

    async def node(state):
        try:
            if way == "gather":
                await asyncio.gather(pay("first"), return_exceptions=True)
            else:
                await (inner.ainvoke({"log": []}) if "subgraph" in way else pay("first"))
        except Exception:
            return {"log": ["failed"]}
        finally:
            if way == "finally":
                await pay("last")
        return {"log": ["done"]}

    serve(sqlite_app, graph_of(node))
    assert await finish(sqlite_app, "chat") == ["asked", "done"]
    assert paid == ["first", "last"][: 1 + (way == "finally")]


async def test_middleware_that_retries_and_reports_errors_neither_skips_nor_repeats(
    sqlite_app, api
):
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_tool_call
    from langchain_core.messages import ToolMessage

    paid = []

    def refund(amount: int) -> str:
        """Pays back."""
        paid.append(amount)
        return "refunded"

    @wrap_tool_call
    async def forgiving(request, handler):
        for _ in range(3):
            with suppress(Exception):
                return await handler(request)
        return ToolMessage("Try again.", tool_call_id=request.tool_call["id"])

    api.turns = [[("refund", {"amount": 480})]]
    graph = create_agent(langchain_model(api.url), [refund], middleware=[forgiving])
    serve(sqlite_app, graph, {"messages": ["Help!"]}, effects={"refund": {}})
    assert ((await finish(sqlite_app, "chat"))[2], paid) == ("refunded", [480])


@pytest.mark.parametrize("way", ["no checkpointer", "a thread of its own"])
async def test_a_subgraph_that_starts_anew_each_time_runs_but_makes_no_effect(sqlite_app, way):
    from langgraph.checkpoint.memory import InMemorySaver

    (pay, paid), ran = bank(sqlite_app), []

    async def pays(state):
        await pay("for ever")

    inner = graph_of(ran.append, pays).builder.compile(way != "no checkpointer" and InMemorySaver())
    config = None if way == "no checkpointer" else {"configurable": {"thread_id": "its own"}}

    async def node(state):
        return await inner.ainvoke(state, config)

    serve(sqlite_app, graph_of(node))
    with pytest.raises(RunFailed, match="would start anew"):
        await finish(sqlite_app, "chat")
    assert (len(ran), paid) == (1, [])


async def test_a_turn_from_an_earlier_checkpoint_makes_its_effect_once(sqlite_app):
    from casework.integrations.langgraph import Checkpointer, Durable

    app, thread = sqlite_app, {"configurable": {"thread_id": "ada's"}}
    pay, paid = bank(app)

    async def pays(state):
        assert len(paid) < 2
        return {"log": [await pay("once")]}

    graph = graph_of(pays).builder.compile(Checkpointer(app))
    earlier = await graph.aupdate_state(thread, {"log": ["kept"]}, as_node="node0")
    await graph.aupdate_state(thread, {"log": ["undone"]}, as_node="node0")
    support = Durable(app, graph, name="support")

    @app.workflow
    async def chat(ctx):
        return (await support.ainvoke({"log": ["asked"]}, earlier))["log"]

    assert (await finish(app, chat), paid) == (["kept", "asked", "paid once"], ["once"])


async def test_the_recursion_limit_is_langgraphs_own_and_counts_across_effects(sqlite_app):
    from langgraph.graph import START, StateGraph

    from casework.integrations.langgraph import Durable

    app = sqlite_app
    pay, paid = bank(app)

    async def loops(state):
        return {"log": [await pay("again")]}

    builder = StateGraph(State).add_node(loops).add_edge(START, "loops").add_edge("loops", "loops")
    endless = Durable(app, builder.compile(), name="endless")
    long = Durable(app, graph_of(*[lambda state: {"log": ["on"]}] * 30), name="long")

    @app.workflow
    async def chat(ctx):
        assert len((await long.ainvoke({"log": []}))["log"]) == 30
        await endless.ainvoke({"log": []}, {"recursion_limit": 3})

    with pytest.raises(RunFailed, match="GraphRecursionError"):
        await finish(app, chat)
    assert len(paid) == 3


async def test_a_tool_that_interrupts_is_an_effect_from_then_on(sqlite_app, api):
    from langgraph.prebuilt import InjectedState
    from langgraph.types import interrupt

    app, paid = sqlite_app, []

    def refund(amount: int, state: Annotated[dict, InjectedState]) -> str:
        """Pays back."""
        if interrupt("First?") and interrupt("Second?"):
            paid.append(current_call().key)
        return f"refunded {amount} for {state['messages'][0].text}"

    api.turns = [[("refund", {"amount": 480})]]
    serve(app, tool_loop(api, refund), {"messages": ["Ada"]})
    async with app.worker():
        run = await app.start("chat")
        await decide(app, "First?")
        await decide(app, "Second?")
        assert (await run.result(timeout=PATIENCE))[2] == "refunded 480 for Ada"
    *_, effect = [call for call in await app.runs.history(run.id) if call.kind == "effect"]
    assert (effect.arguments, effect.status, paid) == ({"amount": 480}, "succeeded", [effect.key])


async def test_a_named_thread_outlives_its_runs_and_goes_with_their_subject(app, db, clock):
    serve(app, graph_of(lambda state: {"log": ["answered"]}))
    async with app.worker():
        for thread, turns in (("ada's", 1), ("ada's", 2), (None, 1)):
            run = await app.start("chat", thread, subject="ada")
            assert await run.result(timeout=PATIENCE) == ["asked", "answered"] * turns
    clock.advance(days=2)
    await app.db.prune(3600)
    assert sql(db, "SELECT name FROM threads") == [("ada's",)]
    assert await app.db.doctor()
    assert len((await app.erase_subject("ada")).threads) == 1
    for table in ("threads", "checkpoints", "checkpoint_values", "checkpoint_writes", "subjects"):
        assert sql(db, f"SELECT count(*) FROM {table}") == [(0,)]


async def test_a_thread_is_held_and_erased_with_a_run_that_wrote_to_it(app, db):
    from casework import OnHold
    from casework.integrations.langgraph import Checkpointer

    serve(app, graph_of(lambda state: {"log": ["answered"]}))
    await finish(app, "chat", "ada's")
    [run] = await app.runs.list()
    await app.runs.hold(run.id, by="lee", reason="a lawsuit")
    with pytest.raises(OnHold):
        await Checkpointer(app).adelete_thread("ada's")
    with pytest.raises(OnHold):
        await app.erase_subject("ada's")
    await app.runs.release_hold(run.id, by="lee")
    await app.runs.erase(run.id)
    assert sql(db, "SELECT count(*) FROM checkpoints") == [(0,)]


async def test_a_turn_whose_thread_was_deleted_fails_and_does_not_start_again(sqlite_app):
    from langgraph.types import interrupt

    from casework.integrations.langgraph import Checkpointer

    app = sqlite_app
    serve(app, graph_of(lambda state: {"log": [interrupt("Sure?")]}))
    async with app.worker():
        run = await app.start("chat", "ada's")
        await until(app.tasks.list)
        await asyncio.to_thread(Checkpointer(app).delete_thread, "ada's")
        await decide(app, "Sure?")
        with pytest.raises(RunFailed, match="thread was erased"):
            await run.result(timeout=PATIENCE)


async def test_a_breakpoint_that_a_crash_could_skip_is_refused(sqlite_app):
    graph = graph_of(lambda state: None).builder.compile(interrupt_before=["node0"])
    with pytest.raises(Invalid, match=r"call interrupt\(\) instead"):
        serve(sqlite_app, graph)
