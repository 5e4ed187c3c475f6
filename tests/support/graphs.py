"""Handlers for graphs to name, and short ways to write graphs and look at their runs."""

import asyncio
from collections import defaultdict

import pytest

from casework import Actor, RunFailed, current_call

from support import PATIENCE, until

BOB = Actor("bob", roles=["finance"])


class Declined(Exception):
    pass


def edge(text, **options):
    source, target = text.split(">")
    return {"from": source, "to": target, **options}


def graph(nodes, *edges, name="g", **rest):
    """A node may be its task's name, and an edge `"a>b"`."""
    return {
        "name": name,
        "nodes": {id: {"task": n} if isinstance(n, str) else n for id, n in nodes.items()},
        "edges": [edge(each) if isinstance(each, str) else each for each in edges],
        **rest,
    }


def loop(condition, most, **options):
    return {"repeat": {"while": condition, "max": most, **options}}


class Bank:
    """`pay` adds one to a number. `slow` and `slow_step` do so once the test lets them."""

    def __init__(self, app):
        self.app = app
        self.paid = defaultdict(list)
        self.entered = defaultdict(asyncio.Event)
        self.open = defaultdict(asyncio.Event)

        @app.step
        async def echo(value):
            return value

        @app.effect(fails_on=Declined)
        async def pay(number: int):
            if number < 0:
                raise Declined(f"{number} is negative")
            self.paid[current_call().run_id].append(number)
            return number + 1

        @app.step
        async def slow_step(number: int):
            self.entered[number].set()
            await self.open[number].wait()
            return number + 1

        @app.effect
        async def slow(number: int):
            self.paid[current_call().run_id].append(number)
            return await slow_step(number)

        @app.effect(fails_on=Declined)
        async def decline(value):
            raise Declined("no")

        @app.workflow
        async def double(ctx, number: int) -> int:
            return 2 * number

    async def start(self, document, value=None, **options):
        await self.app.graphs.deploy(document)
        return await self.app.start(document["name"], value, **options)

    async def result(self, document, value=None):
        return await (await self.start(document, value)).result(PATIENCE)

    async def reaches(self, number):
        await asyncio.wait_for(self.entered[number].wait(), PATIENCE)

    async def states(self, run):
        return {node.id: node.state for node in (await self.app.graphs.of_run(run.id)).nodes}

    async def question(self, run):
        return (await until(lambda: self.app.tasks.list(run=run.id, state="pending")))[0]

    async def decide(self, run, approved=True, **options):
        task = await self.question(run)
        return await self.app.tasks.decide(task.id, BOB, approved=approved, **options)


async def failure(run):
    with pytest.raises(RunFailed) as failed:
        await run.result(PATIENCE)
    return f"{failed.value.error}: {failed.value.message}"
