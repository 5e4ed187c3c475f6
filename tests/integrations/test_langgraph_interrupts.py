"""What a person's answer to `interrupt` lets a graph do, and how often."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from casework import Actor, Denied, Landed, RunFailed, current_call

from support import PATIENCE, reaches, until
from support.frameworks import langchain_model
from support.replay import force_rebuilds

pytestmark = pytest.mark.slow

FIONA = Actor("fiona", roles=["finance"])


class Claim(TypedDict, total=False):
    amount: int
    approved: bool | None
    decision: str
    outcome: str


@dataclass
class Decision:
    action: str


class Form(BaseModel):
    amount: int | None = None
    outcome: str | None = None


def serve(app, first, *others, edges=(), state=Claim, given=None, inside=False, **options):
    from langgraph.graph import START, StateGraph

    from casework.integrations.langgraph import Durable

    builder = StateGraph(state).add_node("first", first).add_edge(START, "first")
    for each in others:
        builder.add_node(each)
    for each in edges:
        (builder.add_conditional_edges if callable(each[1]) else builder.add_edge)(*each)
    if inside:
        builder = StateGraph(state).add_node("inner", builder.compile()).add_edge(START, "inner")
    support = Durable(app, builder.compile(), name="support", approvers=["finance"], **options)

    @app.workflow
    async def claim(ctx):
        try:
            ended = await support.ainvoke(given or {"amount": 480})
        except Denied as denial:
            return "expired" if denial.expired else f"denied by {denial.by}"
        return ended.get("outcome") or [(x.type, x.text) for x in ended.get("messages", ())]


async def decide(app, **verdict):
    [task] = await until(app.tasks.list)
    await app.tasks.decide(task.id, FIONA, **{"approved": True} | verdict)
    return task


async def outcome(app, *verdicts):
    async with app.worker():
        run = await app.start("claim")
        for verdict in verdicts:
            await decide(app, **verdict)
        return await run.result(timeout=PATIENCE)


async def effects_made(app):
    [run] = await app.runs.list()
    return [call.name for call in await app.runs.history(run.id) if call.kind == "effect"]


YES, NO = {}, {"approved": False}


def gates():
    """Each gives the next node, or leaves that to `route`."""
    from langgraph.types import interrupt

    def ask():
        return interrupt("Pay?")

    def truth(state):
        if interrupt("Pay?"):
            return "pay"
        return "decline"

    def logged(state):
        approved = interrupt({"question": "Pay?"})
        print(f"the answer is {approved}")
        return "pay" if approved else "decline"

    def is_false(state):
        if (answer := interrupt("Pay?")) is False:
            return "decline"
        return "pay" if answer is True else answer["then"]

    def matched(state):
        match interrupt("Pay?"):
            case False:
                return "decline"
        return "pay"

    def guarded_word(state):
        answer = interrupt("Pay?")
        return "decline" if answer and answer.lower() == "reject" else "pay"

    def as_text(state):
        answer = interrupt("Pay?")
        return "decline" if answer and str(answer) == "no" else "pay"

    def name_used_twice(state):
        answer = state.get("approved")
        if answer is False:
            return "decline"
        answer = interrupt("Pay?")
        return "pay" if answer != "reject" else "decline"

    def ignored(state):
        interrupt("Pay?")
        return "pay"

    def feedback(state):
        if feedback := interrupt("Anything to change?"):
            return {"decision": "reject", "outcome": f"Change this: {feedback}"}
        return "pay"

    def yes_no_or_an_edit(state):
        if (answer := interrupt("Pay?")) is True:
            return "pay"
        return "decline" if answer == "reject" else {"amount": answer}

    def captured(state):
        match interrupt("Pay?"):
            case True:
                return "pay"
            case amount:
                return {"amount": amount}

    def logs_and_returns():
        if not (answer := interrupt("Pay?")):
            print("no answer")
        return answer

    def kept_twice(state):
        answer = interrupt("Pay?")
        return {"approved": answer, "decision": f"it is {answer}"}

    take_false = {
        "a bool field and a note": kept_twice,
        "the last of two": lambda state: "pay" if not state or interrupt("Pay?") else "decline",
        "truth": truth,
        "logged": logged,
        "is True": lambda state: "pay" if interrupt("Pay?") is True else "decline",
        "is False": is_false,
        "match": matched,
        "a word for yes": lambda state: "pay" if interrupt("?") in ("y", "Yes") else "decline",
        "a bool field": lambda state: {"approved": interrupt("Pay?")},
        "a schema": lambda state: ["decline", "pay"][interrupt("Pay?", response_schema=bool)],
    }
    do_not = {
        "feedback": feedback,
        "yes, no or an edit": yes_no_or_an_edit,
        "captured": captured,
        "a helper that tests": lambda state: "decline" if logs_and_returns() == "no" else "pay",
        "yes by default": lambda state: "pay" if (interrupt("Y/n") or "y") == "y" else "decline",
        "a word for no": lambda state: "pay" if interrupt("Pay?") != "reject" else "decline",
        "words for no": lambda state: "decline" if interrupt("?") in ("no", "stop") else "pay",
        "not None": lambda state: "pay" if interrupt("Pay?") is not None else "decline",
        "a default": lambda state: interrupt("Where to?") or "pay",
        "a key": lambda state: interrupt("Pay?")["then"],
        "a text field": lambda state: {"decision": interrupt("Pay?")},
        "a helper": lambda state: "pay" if ask() != "reject" else "decline",
        "another schema": lambda state: interrupt("Pay?", response_schema=Decision) and "pay",
        "no source": eval("lambda state: interrupt('?') and 'pay'", {"interrupt": interrupt}),
        "guarded word": guarded_word,
        "as text": as_text,
        "ignored": ignored,
        "a name used twice": name_used_twice,
    }
    return take_false, do_not


async def test_a_denial_takes_a_graphs_no_branch_or_ends_its_turn_and_never_pays(app):
    from langgraph.types import Command

    (take_false, do_not), gate, ended = gates(), [], {}

    def first(state):
        said = gate[-1](state)
        if isinstance(said, str):
            return Command(goto=said)
        pays = said.get("approved", said.get("decision") != "reject")
        return Command(update=said, goto="pay" if pays else "decline")

    def pay(state):
        return {"outcome": "paid"}

    def decline(state):
        return {"outcome": "declined"}

    serve(app, first, pay, decline)
    async with app.worker():
        for name, each in (take_false | do_not).items():
            gate.append(each)
            run = await app.start("claim")
            await decide(app, **NO)
            ended[name] = await run.result(timeout=PATIENCE)
    expected = dict.fromkeys(take_false, "declined") | dict.fromkeys(do_not, "denied by fiona")
    assert ended == expected


async def test_an_interrupt_that_expires_does_not_pay_either(app, clock):
    from langgraph.types import interrupt

    def first(state):
        return {"outcome": "paid" if interrupt("Pay?") != "reject" else "declined"}

    serve(app, first, inside=True, approve_within=3600)
    async with app.worker():
        run = await app.start("claim")
        await until(app.tasks.list)
        clock.advance(hours=2)
        assert await run.result(timeout=PATIENCE) == "expired"


async def test_a_denial_after_an_approval_leaves_no_doubt(sqlite_app):
    from langgraph.types import interrupt

    paid = []

    def first(state):
        if interrupt("Pay?") and interrupt("Sure?") != "reject":
            paid.append(480)

    serve(sqlite_app, first)
    assert (await outcome(sqlite_app, YES, NO), paid) == ("denied by fiona", [])


def chat_state():
    from langgraph.graph import add_messages

    return TypedDict("Chat", {"messages": Annotated[list, add_messages]})


async def test_a_tool_whose_interrupt_is_denied_tells_the_model_so(sqlite_app, api):
    from langchain.agents import create_agent
    from langgraph.types import interrupt

    def refund(amount: int) -> str:
        """Pays back."""
        return "refunded" if interrupt("Pay?") != "reject" else "declined"

    api.turns = [[("refund", {"amount": 480})]]
    agent = create_agent(langchain_model(api.url), [refund])
    serve(sqlite_app, agent, state=chat_state(), given={"messages": ["Help!"]})
    assert (await outcome(sqlite_app, NO))[2][1] == "This call was denied."


@pytest.mark.parametrize("inside", [False, True], ids=["the graph", "a subgraph"])
@pytest.mark.parametrize("payer", ["first", "pay"], ids=["the node that asks", "the next"])
async def test_a_node_that_was_stopped_after_an_approval_does_not_pay_again(
    app, monkeypatch, payer, inside
):
    from langgraph.types import Command, interrupt

    force_rebuilds(monkeypatch)
    paid = []

    async def pay(state):
        paid.append(state["amount"])
        if len(paid) == 1:
            await asyncio.Event().wait()

    async def asks_and_pays(state):
        if interrupt("Pay?"):
            await pay(state)

    def asks(state):
        return Command(goto="pay" if interrupt("Pay?") else "__end__")

    serve(app, asks_and_pays if payer == "first" else asks, pay, inside=inside)
    async with app.worker(grace=0):
        run = await app.start("claim")
        await decide(app)
        await until(lambda: paid)
    async with app.worker():
        await reaches(app, run, "needs_repair", payer)
        await app.runs.repair(run.id, "succeeded", result={"outcome": "paid"}, reason="it is there")
        assert (await run.result(timeout=PATIENCE), paid) == ("paid", [480])
    assert await effects_made(app) == [f"support.effect.{payer}"]


async def test_a_node_that_is_an_effect_keeps_its_update_and_its_way(app):
    from langgraph.types import Command, interrupt

    paid = []

    def first(state):
        if interrupt("Pay?") and interrupt("Sure?"):
            paid.append(480)
        return Command(update={"messages": ("ai", "Paid.")}, goto="thank")

    def thank(state):
        return {"messages": [("ai", "Thanks.")]}

    serve(app, first, thank, state=chat_state(), given={"messages": ["Help!"]})
    said = [tuple(each) for each in await outcome(app, YES, YES)]
    assert (said, paid) == ([("human", "Help!"), ("ai", "Paid."), ("ai", "Thanks.")], [480])


async def test_nodes_that_follow_an_approval_side_by_side_pay_once_each(app):
    from langgraph.types import Command, Send, interrupt

    paid = []

    def first(state):
        return Command(goto=[Send("pay", x) for x in (1, 2, 3)] if interrupt("Pay?") else [])

    def pay(amount):
        paid.append(amount)
        return {"messages": [f"paid {amount}"]}

    serve(app, first, pay, state=chat_state(), given={"messages": []})
    assert [text for _, text in await outcome(app, YES)] == ["paid 1", "paid 2", "paid 3"]
    assert (sorted(paid), await effects_made(app)) == ([1, 2, 3], ["support.effect.pay"] * 3)


async def test_a_node_that_only_asks_and_talks_to_a_model_is_no_effect(sqlite_app, api):
    from langchain_core.messages import HumanMessage
    from langgraph.types import interrupt

    model, looked_up = langchain_model(api.url).bind(temperature=0), []

    def first(state):
        return {"messages": [HumanMessage(str(interrupt("Your name?")).strip())]}

    async def chat(state):
        return {"messages": [await model.ainvoke([*state["messages"], interrupt("And?")])]}

    def search(state):
        looked_up.append(state["messages"][-1].text)

    edges = [("first", "chat"), ("chat", "search")]
    serve(sqlite_app, first, chat, search, edges=edges, state=chat_state(), given={"messages": []})
    await outcome(sqlite_app, YES, {"amendment": "My lamp broke"})
    assert (await effects_made(sqlite_app), looked_up) == ([], ["[]"])


async def test_a_node_sends_the_draft_that_was_approved(sqlite_app, api):
    from langgraph.types import interrupt

    model, sent = langchain_model(api.url), []
    api.turns = [[("draft", {})]]

    def first(state):
        interrupt("Write?")
        draft = model.invoke("Write!").tool_calls[0]["id"]
        if interrupt(draft):
            sent.append(draft)

    serve(sqlite_app, first)
    async with sqlite_app.worker():
        run = await sqlite_app.start("claim")
        await decide(sqlite_app)
        task = await decide(sqlite_app)
        await run.result(timeout=PATIENCE)
    assert (sent, len(api.requests)) == ([task.proposal], 1)


@pytest.mark.parametrize("listed", [False, True])
async def test_an_approved_node_may_reach_an_effect_unless_it_is_named_as_one(sqlite_app, listed):
    from langgraph.types import interrupt

    app, paid = sqlite_app, []

    @app.effect
    async def pay() -> str:
        paid.append(480)
        return "paid"

    services = {"pay": pay}

    async def first(state):
        return {"outcome": interrupt("Pay?") and await services["pay"]()}

    serve(app, first, effects={"first": {"on_doubt": "raise"}} if listed else {})
    if listed:
        with pytest.raises(RunFailed, match="InDoubt"):
            await outcome(app, YES)
        assert paid == []
    else:
        assert (await outcome(app, YES), paid) == ("paid", [480])


@pytest.mark.parametrize("asker", ["middleware", "the tool"])
async def test_a_node_after_an_approval_may_run_an_agent_that_asks_again(sqlite_app, api, asker):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.types import interrupt

    paid = []

    def refund(amount: int) -> str:
        """Pays back."""
        if asker == "middleware" or interrupt("Pay?"):
            paid.append(current_call().key)
        return "refunded"

    asks = [HumanInTheLoopMiddleware({"refund": True})] * (asker == "middleware")
    agent = create_agent(langchain_model(api.url), [refund], middleware=asks)

    def first(state):
        interrupt("Begin?")

    async def helps(state, config):
        return {"outcome": (await agent.ainvoke({"messages": ["Help!"]}))["messages"][-1].text}

    api.turns = [[("refund", {"amount": 480})]]
    serve(sqlite_app, first, helps, edges=[("first", "helps")], stream=True)
    assert (await outcome(sqlite_app, YES, YES), api.asked()) == ('["refunded"]', [0, 1])
    [run] = await sqlite_app.runs.list()
    calls = await sqlite_app.runs.history(run.id)
    assert paid == [call.key for call in calls if call.name == "support.effect.refund"]


async def test_a_node_in_effects_has_its_state_for_arguments(app):
    paid = []

    def first(state):
        paid.append(state["amount"])
        raise ConnectionResetError

    def find(amount):
        return Landed({"outcome": f"found {amount}"})

    serve(app, first, effects={"first": {"check": find}})
    assert (await outcome(app), paid) == ("found 480", [480])


async def test_the_tools_that_a_node_has_had_approved_are_effects(sqlite_app):
    from langchain_core.messages import AIMessage
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command, interrupt

    def refund(amount: int) -> str:
        """Pays back."""
        return "refunded"

    def first(state):
        call = {"name": "refund", "args": {"amount": 480}, "id": "1"}
        update = {"messages": [AIMessage("", tool_calls=[call])]}
        return Command(update=update, goto="tools" if interrupt("Pay?") else "__end__")

    serve(sqlite_app, first, ToolNode([refund]), state=chat_state(), given={"messages": []})
    assert (await outcome(sqlite_app, YES))[-1][1] == "refunded"
    assert await effects_made(sqlite_app) == ["support.effect.refund"]


def serve_whole(app, graph, given=480):
    from casework.integrations.langgraph import Durable

    support = Durable(app, graph, name="support", approvers=["finance"])

    @app.workflow
    async def claim(ctx):
        try:
            return await support.ainvoke(given)
        except Denied:
            return "denied"


async def test_an_entrypoint_that_asks_and_pays_is_an_effect_too(sqlite_app):
    from langgraph.func import entrypoint, task
    from langgraph.types import interrupt

    app, paid = sqlite_app, []

    @task
    async def pay(amount):
        paid.append(amount)
        return "paid"

    @entrypoint()
    async def settle(amount):
        said = await pay(amount) if interrupt("Pay?") else "declined"
        return entrypoint.final(value=said, save=amount)

    serve_whole(app, settle)
    assert (await outcome(app, YES), paid) == ("paid", [480])
    assert await effects_made(app) == ["support.effect.settle"]


@pytest.mark.parametrize("begun", [[], [YES]], ids=["in a step", "in an effect"])
async def test_each_interrupt_of_an_entrypoints_task_gets_its_own_answer(app, begun):
    from langgraph.func import entrypoint, task
    from langgraph.types import interrupt

    paid = []

    @task
    def review():
        return interrupt("Pay?") and interrupt("Sure?")

    @entrypoint()
    def settle(amount):
        if begun:
            interrupt("Begin?")
        if review().result() != "reject":
            paid.append(amount)

    serve_whole(app, settle)
    for _ in range(4):  # the order of a checkpoint's tasks is chance
        assert (await outcome(app, *begun, YES, NO), paid) == ("denied", [])


def asking_subgraph(**options):
    from langgraph.graph import START, StateGraph
    from langgraph.types import interrupt

    builder = StateGraph(Claim).add_node("ask", lambda state: {"approved": interrupt("Pay?")})
    return builder.add_edge(START, "ask").compile(**options)


@pytest.mark.parametrize("payer", ["first", "pay"], ids=["its caller", "the next node"])
async def test_an_approval_in_a_subgraph_makes_effects_of_the_nodes_around_it(app, payer):
    asks, paid = asking_subgraph(), []

    def pay(state):
        paid.append(state["amount"])
        return {"outcome": "paid"}

    if payer == "first":
        serve(app, lambda state: pay(asks.invoke(state)))
    else:
        serve(app, asks, pay, edges=[("first", "pay")])
    assert (await outcome(app, YES), paid) == ("paid", [480])
    assert await effects_made(app) == [f"support.effect.{payer}"]


async def test_a_subgraph_without_checkpoints_fails_instead_of_asking_for_ever(sqlite_app):
    serve(sqlite_app, asking_subgraph(checkpointer=False))
    with pytest.raises(RunFailed, match="would start anew and ask again"):
        await outcome(sqlite_app)


async def test_a_node_that_is_an_effect_leaves_alone_the_fields_that_its_model_did_not_set(app):
    from langgraph.types import interrupt

    paid = []

    def first(state: Form):
        paid.append(interrupt("Pay?"))
        return Form(outcome="paid")

    def tell(state: Form):
        return {"outcome": f"{state.outcome} {state.amount}"}

    serve(app, first, tell, edges=[("first", "tell")], state=Form)
    assert await outcome(app, YES) == "paid 480"


async def test_a_repair_can_say_where_a_node_would_have_gone(app):
    from langgraph.types import Command, interrupt

    def pay():
        raise ConnectionResetError

    def first(state, config):
        interrupt("Pay?")
        return Command(update={"outcome": pay()}, goto="thank")

    def thank(state):
        return {"outcome": f"{state['outcome']}, thanks"}

    serve(app, first, thank)
    async with app.worker():
        run = await app.start("claim")
        await decide(app)
        await reaches(app, run, "needs_repair", "first")
        result = {"outcome": "paid", "__goto__": "thank"}
        await app.runs.repair(run.id, "succeeded", result=result, reason="it is there")
        assert await run.result(timeout=PATIENCE) == "paid, thanks"
