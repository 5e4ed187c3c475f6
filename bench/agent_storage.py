"""Measures the bytes that one agent's run stores, for a short and a long conversation.

    python bench/agent_storage.py [--turns 200 2000] [--databases sqlite postgres] [--whole]

A turn is a model request and a tool call, each with 400 characters of text. The aim is storage in
proportion to the turns. Sizes are of whole pages, with indexes, beyond those of an empty store.

The agent sends the model its last 20 turns. With --whole it sends them all, which is the real test
of that aim, but takes minutes: Pydantic AI's own time grows with the square of a conversation.
"""

import argparse
import asyncio
import itertools
import random
import string

from pydantic_ai import (
    Agent,
    ModelMessage,
    ModelResponse,
    RequestUsage,
    TextPart,
    ToolCallPart,
    UsageLimits,
)
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.function import FunctionModel
from stores import KINDS, fresh_stores, sql

from casework import App, Context
from casework.integrations.pydantic_ai import Durable

from support import is_postgres


def size(db: str) -> int:
    if is_postgres(db):
        tables = "pg_class WHERE relkind = 'r' AND relnamespace = 'casework'::regnamespace"
        return int(sql(db, f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}")[0][0])
    pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return sql(db.removeprefix("sqlite:///"), pages)[0][0]


async def latest(messages: list[ModelMessage]) -> list[ModelMessage]:
    return [messages[0], *messages[1:][-2 * 20 :]]


async def stored(db: str, turns: int, *, whole: bool) -> int:
    chance, numbers = random.Random(0), itertools.count(1)

    async def look_up() -> str:
        return "".join(chance.choices(string.ascii_letters, k=400))

    async def respond(*_: object) -> ModelResponse:
        calls = [ToolCallPart("look_up", {})] if next(numbers) <= turns else []
        usage = RequestUsage(input_tokens=100, output_tokens=100)
        return ModelResponse([TextPart(await look_up()), *calls], usage=usage)

    async with App(db) as app:
        capabilities = [*([] if whole else [ProcessHistory(latest)]), Durable(app)]
        agent = Agent(
            FunctionModel(respond), name="support", tools=[look_up], capabilities=capabilities
        )

        @app.workflow
        async def converse(ctx: Context) -> int:
            result = await agent.run("Hello", usage_limits=UsageLimits(request_limit=None))
            return result.usage.tool_calls

        await app.runs.list()
        empty = size(db)
        async with app.worker():
            assert await (await app.start(converse)).result() == turns
    return size(db) - empty


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, nargs=2, default=[200, 2000])
    parser.add_argument("--databases", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--whole", action="store_true")
    options = parser.parse_args()
    for kind in options.databases:
        with fresh_stores(kind) as fresh:
            sizes = [asyncio.run(stored(fresh(), n, whole=options.whole)) for n in options.turns]
        for turns, used in zip(options.turns, sizes, strict=True):
            print(f"{kind}, {turns:,} turns: {used:,} bytes, {used // turns:,} a turn")
        print(f"{kind}: {sizes[1] / sizes[0]:.1f} times as much", flush=True)


if __name__ == "__main__":
    main()
