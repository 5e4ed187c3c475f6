"""Random nested asyncio programs. A program is plain data, so a seed reproduces it."""

import asyncio
import random
from contextlib import suppress

import anyio

LEAVES = ["pay", "pay", "pay", "look", "look", "sleep", "nap", "yield", "draw", "send", "raise"]
SINGLE = ["timeout", "wait_for", "scope", "task", "locked", "cleanup", "catch"]
# No anyio task groups: they cancel their members in the order of their addresses in memory.
MANY = ["sequence", "sequence", "gather", "group", "race", "as_completed"]


class Planned(Exception):
    pass


def generate(seed, depth=3):
    chance = random.Random(seed)

    def node(depth):
        # Few labels and durations, so that siblings often make identical calls.
        detail = chance.choice("ab"), chance.choice([0.002, 0.01, 0.03])
        if depth == 0 or chance.random() < 0.1:
            return [chance.choice(LEAVES), *detail]
        kind = chance.choice(SINGLE + MANY)
        width = chance.randint(2, 3) if kind in MANY else 1
        return [kind, *detail, *(node(depth - 1) for _ in range(width))]

    return ["sequence", "a", 0, ["catch", "a", 0, node(depth)], ["catch", "a", 0, node(depth)]]


class Interpreter:
    """Runs a program, and tells the world how each part of it ended."""

    def __init__(self, ctx, world):
        self.ctx, self.world = ctx, world
        self.lock = asyncio.Semaphore(2)

    async def run(self, node, path="", locked=False):
        kind, label, seconds, *children = node
        locked_below = locked or kind == "locked"
        parts = [
            lambda child=child, index=index: self.run(child, f"{path}.{index}", locked_below)
            for index, child in enumerate(children)
        ]
        try:
            if kind == "locked" and locked:
                result = await parts[0]()
            else:
                result = await getattr(self, f"_{kind}")(label, seconds, *parts)
        except BaseException as error:
            self.world.saw([path, kind, type(error).__name__])
            raise
        self.world.saw([path, kind, result, self.ctx.now()])
        return result

    async def _pay(self, label, _):
        return await self.world.pay(label)

    async def _look(self, label, _):
        return await self.world.look(label)

    async def _sleep(self, _, seconds):
        await asyncio.sleep(seconds)

    async def _nap(self, _, seconds):
        await self.ctx.sleep(seconds)

    async def _yield(self, *_):
        await asyncio.sleep(0)

    async def _draw(self, *_):
        return await self.world.pay(str(self.ctx.uuid()))

    async def _send(self, label, seconds):
        keys = {"run": self.ctx.run_id}
        await self.ctx.events.send(label, keys, self.ctx.random())
        with suppress(TimeoutError):
            return (await self.ctx.wait_for(label, keys, timeout=seconds)).payload

    async def _raise(self, label, _):
        raise Planned(await self.world.look(label))

    async def _timeout(self, _, seconds, part):
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await part()

    async def _wait_for(self, _, seconds, part):
        with suppress(TimeoutError):
            return await asyncio.wait_for(part(), seconds)

    async def _scope(self, _, seconds, part):
        with anyio.move_on_after(seconds):
            return await part()

    async def _task(self, _, __, part):
        return await asyncio.create_task(part())

    async def _locked(self, _, __, part):
        async with self.lock:
            return await part()

    async def _cleanup(self, label, _, part):
        try:
            return await part()
        finally:
            await self.world.pay(label)

    async def _catch(self, _, __, part):
        try:
            return await part()
        except (Planned, ExceptionGroup) as error:
            if isinstance(error, ExceptionGroup) and error.split(Planned)[1]:
                raise
            return "caught"

    async def _sequence(self, _, __, *parts):
        return [await part() for part in parts]

    async def _gather(self, _, __, *parts):
        return await asyncio.gather(*(part() for part in parts))

    async def _group(self, _, __, *parts):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(part()) for part in parts]
        return [None if task.cancelled() else task.result() for task in tasks]

    async def _race(self, _, __, *parts):
        tasks = [asyncio.create_task(part()) for part in parts]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return tasks.index(done.pop())

    async def _as_completed(self, _, __, *parts):
        tasks = [asyncio.create_task(part()) for part in parts]
        return [await first for first in asyncio.as_completed(tasks)]
