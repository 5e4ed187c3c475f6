"""Scripted models, and a support agent whose doings are noted where a crash cannot lose them."""

import asyncio
import json
import os
import signal
from decimal import Decimal

from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from casework import App, Approval, Landed, NotLanded, current_call
from casework.integrations.pydantic_ai import Durable

from support.world import World


def script(*turns, asked=lambda turn: None):
    """A model that makes each turn's `(tool, arguments)` calls, then says what they answered."""

    async def respond(messages, _):
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        asked(turn)
        if turn < len(turns):
            parts = [ToolCallPart(*call) for call in turns[turn]]
        else:
            returns = [p for m in messages for p in m.parts if isinstance(p, ToolReturnPart)]
            parts = [TextPart(json.dumps([[part.outcome, part.content] for part in returns]))]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=100, output_tokens=10))

    return FunctionModel(respond)


def serve(app, model, *tools, **options):
    """Registers the workflow `chat`, which returns what a scripted model's tools answered."""
    agent = Agent(model, name="support", tools=tools, capabilities=[Durable(app, **options)])

    @app.workflow
    async def chat(ctx, prompt: str = "Help!"):
        return json.loads((await agent.run(prompt)).output)

    return agent


def refunding(app, world):
    """Looks two orders up at once, and then refunds both at once. One refund needs approval."""

    def note(what, about):
        world.note(what, f"{current_call().run_id} {about}")

    async def look_up(order: str) -> str:
        return f"{order} was paid"

    async def was_refunded(order: str, amount: Decimal):
        done = world.count("refunded", f"{current_call().run_id} {order}")
        return Landed(f"refunded {order}") if done else NotLanded()

    @app.effect(check=was_refunded, approval=Approval(when=lambda order, amount: amount > 100))
    async def refund(order: str, amount: Decimal) -> str:
        note("refunded", order)
        return f"refunded {order}"

    model = script(
        [("look_up", {"order": "A"}), ("look_up", {"order": "B"})],
        [("refund", {"order": "A", "amount": 20}), ("refund", {"order": "B", "amount": 900})],
        asked=lambda turn: note("asked", turn),
    )
    serve(app, model, look_up, refund, price=lambda response: response.usage.output_tokens)


def work_until_killed(db, folder, run_id, when, number):
    """The body of a worker process, which is killed at a commit unless the run ends first."""
    os.chdir(folder)
    os.environ["CASEWORK_DB"] = db
    from support.payments_process import at_commit

    async def work():
        world = World(folder)
        async with App(db, clock=world.clock) as app:
            refunding(app, world)
            async with app.worker(lease=3600):
                at_commit(when, number, lambda: os.kill(os.getpid(), signal.SIGKILL))
                await app.runs.result(run_id)
                os._exit(0)

    asyncio.run(work())
