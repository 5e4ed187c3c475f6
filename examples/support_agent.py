"""A support agent that remembers its customer, and waits for a person before a large refund.

    pip install '.[pydantic-ai]'
    python examples/support_agent.py

The model is a script, so no key is needed. To use a real one, install its extra, set its key, and
name it as Pydantic AI does:

    pip install 'pydantic-ai-slim[openai]'
    python examples/support_agent.py --model openai:gpt-5.2
"""

import argparse
import asyncio
import tempfile
from collections.abc import AsyncIterator
from decimal import Decimal

from pydantic_ai import Agent, ModelMessage, ModelResponse, ToolFailed
from pydantic_ai.models import Model
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from casework import Actor, App, Approval, Context, current_call
from casework.integrations.pydantic_ai import Durable, memory_tools

CUSTOMER = "customer:42"
ORDERS = {"A-1": Decimal("19.90"), "A-2": Decimal("480.00")}
MESSAGE = "Orders A-1 and A-2 both arrived broken. Please refund them, and never phone me."


def define(app: App, model: Model | str, refunded: dict[str, str]) -> None:
    def look_up(order: str) -> Decimal:
        """What the customer paid for an order."""
        if order not in ORDERS:
            raise ToolFailed(f"There is no order {order}.")
        return ORDERS[order]

    large = Approval(roles=["finance"], when=lambda order, amount: amount > 100)

    @app.effect(idempotent=True, approval=large, locks=lambda order, amount: [f"order:{order}"])
    async def refund(order: str, amount: Decimal) -> str:
        """Pays an amount back to the customer."""
        # A payment provider keeps the key, so a repeat after a crash pays nothing more.
        return refunded.setdefault(current_call().key, f"refunded {amount} for {order}")

    agent = Agent(
        model,
        name="support",
        instructions="You work in support. Recall first, and remember the customer's wishes.",
        tools=[look_up, refund],
        capabilities=[Durable(app, stream=True)],
    )

    @app.workflow
    async def answer(ctx: Context, message: str) -> str:
        memory = memory_tools(ctx.memory, subject=CUSTOMER, purpose="support")
        return (await agent.run(message, toolsets=[memory])).output


async def scripted(
    messages: list[ModelMessage], _: AgentInfo
) -> AsyncIterator[str | DeltaToolCalls]:
    turns = [
        [("recall", "{}"), *(("look_up", f'{{"order": "{order}"}}') for order in ORDERS)],
        [
            ("refund", f'{{"order": "{order}", "amount": "{paid}"}}')
            for order, paid in ORDERS.items()
        ],
        [("remember", '{"fact": "Does not want to be phoned"}')],
    ]
    turn = sum(isinstance(message, ModelResponse) for message in messages)
    if turn < len(turns):
        yield {index: DeltaToolCall(*call) for index, call in enumerate(turns[turn])}
    else:
        for piece in ("Both orders ", "are refunded, ", "and we will only write."):
            yield piece


async def play_finance(app: App, run_id: str) -> None:
    """Stands in for a person at the console, or at `casework tasks decide`."""
    fiona = Actor("fiona", roles=["finance"])
    while True:
        for task in await app.tasks.list(actor=fiona, run=run_id):
            print(f"[fiona approves {task.proposal['amount']} for {task.proposal['order']}]")
            await app.tasks.decide(task.id, fiona, approved=True)
        await asyncio.sleep(0.1)


async def main(model: Model | str, db: str) -> None:
    refunded: dict[str, str] = {}
    async with App(db) as app:
        define(app, model, refunded)
        await app.memory.remember(
            "Has been a customer since 2019", subject=CUSTOMER, purpose="support", trust="trusted"
        )
        async with app.worker():
            run = await app.start("answer", MESSAGE, by="sam", subject=CUSTOMER)
            finance = asyncio.create_task(play_finance(app, run.id))
            async for chunk in app.runs.stream(run.id):
                if "tool" in chunk.value:
                    print(f"[calls {chunk.value['tool']}]")
                print(chunk.value.get("text", ""), end="", flush=True)
            finance.cancel()
            await run.result()
        print("\n", *sorted(refunded.values()), sep="\n")
        for memory in await app.memory.recall(CUSTOMER):
            print(f"{memory.trust}: {memory.content} ({len(memory.derived_from)} source(s))")
        print(f"spent: ${(await app.runs.get(run.id)).spent}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="such as openai:gpt-5.2; by default, a script")
    parser.add_argument("--db", help="a SQLite file or a postgresql:// URL; by default, scratch")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chosen = options.model or FunctionModel(stream_function=scripted)
        asyncio.run(main(chosen, options.db or f"{folder}/support.db"))
