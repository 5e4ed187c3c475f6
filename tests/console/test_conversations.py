import asyncio
from decimal import Decimal

import pytest
from pydantic_ai.models.function import FunctionModel

from support import frameworks, model_api, reaches, until
from support.agents import script, serve


async def test_an_agents_run_shows_what_was_said_called_and_spent_until_it_is_erased(app, alice):
    async def look_up(order: str) -> str:
        return f"{order} was paid"

    @app.effect
    async def refund(order: str) -> str:
        return f"refunded {order}"

    model = script([("look_up", '{"order": "A-1"}')], [("refund", {"order": "A-1"})])
    serve(app, model, look_up, refund, price=lambda response: Decimal("0.25"))
    async with app.worker():
        run = await reaches(app, await app.start("chat", "My <lamp> broke"), "completed")
    said = (await alice.open(f"/runs/{run.id}")).text.partition("Timeline")[0]
    assert "3 model requests · 300 tokens in, 30 out · spent 0.75" in said
    told = [
        "My <lamp> broke",
        "Calls look_up order A-1",
        "A-1 was paid",
        "Calls refund",
        "refunded A-1",
    ]
    assert sorted(told, key=said.index) == told
    await app.runs.erase(run.id)
    assert "A-1" not in (await alice.open(f"/runs/{run.id}")).text


async def test_an_answer_shows_while_the_model_is_still_giving_it(app, alice):
    seen = asyncio.Event()

    async def stream(messages, _):
        yield "Let me "
        yield "think"
        await seen.wait()

    async def shows_the_start():
        return "Let me think" in (await alice.open(f"/runs/{run.id}")).text

    serve(app, FunctionModel(stream_function=stream), stream=True)
    async with app.worker():
        run = await app.start("chat")
        await until(shows_the_start)
        seen.set()


@pytest.mark.slow
@pytest.mark.parametrize("build", frameworks.FRAMEWORKS)
async def test_the_conversation_is_the_same_in_each_framework(app, alice, build):
    def look_up(order: str) -> str:
        return f"{order} was paid"

    @app.effect
    async def refund(order: str) -> str:
        return f"paid back {order}"

    def notify() -> str:
        return "a letter went out"

    with model_api.serving() as api:
        api.turns = [[(name, {"order": "A-1"})] for name in ("look_up", "refund")]
        api.turns += [[("notify", {})]]
        options = {"effects": {"notify": {}}, "price": lambda response: Decimal("0.25")}
        frameworks.serve(build, app, api.url, look_up, refund, notify, **options)
        async with app.worker():
            run = await reaches(app, await app.start("chat", "My <lamp> broke"), "completed")
    said = (await alice.open(f"/runs/{run.id}")).text.partition("Timeline")[0]
    said = said.partition("Conversation")[2]
    assert "4 model requests · 400 tokens in, 40 out · spent 1" in said
    answers = ["A-1 was paid", "paid back A-1", "a letter went out"]
    told = ["My <lamp> broke", "Calls look_up order A-1", answers[0], "Calls refund", *answers[1:]]
    assert sorted(told, key=said.index) == told
    assert [said.count(each) for each in answers] == [2, 2, 2]  # the model's last answer has each
