import asyncio
from decimal import Decimal

from pydantic_ai.models.function import FunctionModel

from support import reaches, until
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
