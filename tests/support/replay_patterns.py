"""Ordinary asyncio, as workflow bodies. Each checks its own results, whoever wins its races."""

import asyncio
from contextlib import aclosing, suppress

import anyio

PATTERNS = {}
MOMENT = 0.01


def pattern(body):
    PATTERNS[body.__name__] = body
    return body


def labels(tickets):
    return [ticket.partition("#")[0] for ticket in tickets]


async def look_then_pay(world, label):
    return await world.pay(labels([await world.look(label)])[0])


def spawn(world, names):
    return [asyncio.create_task(look_then_pay(world, name), name=name) for name in names]


@pattern
async def gather(ctx, world):
    tickets = await asyncio.gather(*(look_then_pay(world, name) for name in "abc"))
    assert labels(tickets) == list("abc")
    return tickets


@pattern
async def identical_calls_from_siblings(ctx, world):
    async def branch():
        return [await world.look("same"), await world.pay("same"), await world.pay("same")]

    branches = await asyncio.gather(*(asyncio.create_task(branch(), name=name) for name in "abc"))
    assert len({ticket for tickets in branches for ticket in tickets[1:]}) == 6
    return branches


@pattern
async def task_group(ctx, world):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(look_then_pay(world, name)) for name in "abc"]
    assert labels(task.result() for task in tasks) == list("abc")
    return [task.result() for task in tasks]


@pattern
async def task_group_that_fails(ctx, world):
    undone = []

    async def hold(name):
        try:
            await asyncio.Event().wait()
        finally:
            undone.append(world.saw(name))
            await world.pay("undo")

    async def fail():
        await world.look("fail")
        raise LookupError

    try:
        async with asyncio.TaskGroup() as group:
            for name in "abcd":
                group.create_task(hold(name), name=name)
            group.create_task(look_then_pay(world, "e"))
            group.create_task(fail())
    except* LookupError:
        undone.append("caught")
    assert sorted(undone) == [*"abc", "caught", "d"]
    return undone


@pattern
async def wait_for_all(ctx, world):
    done, pending = await asyncio.wait(spawn(world, "abcd"))
    assert not pending
    return [await world.pay(task.get_name()) for task in done]


@pattern
async def race(ctx, world):
    done, pending = await asyncio.wait(spawn(world, "abc"), return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    winner = world.saw(done.pop().get_name())
    await asyncio.gather(*pending, return_exceptions=True)
    return await world.pay(f"winner {winner}")


@pattern
async def wait_with_a_timeout(ctx, world):
    pending, rounds = spawn(world, "abc"), []
    for timeout in (MOMENT, MOMENT, None):
        if pending:
            done, pending = await asyncio.wait(pending, timeout=timeout)
            rounds.append(world.saw([task.get_name() for task in done]))
    assert sorted(name for names in rounds for name in names) == list("abc")
    return rounds


@pattern
async def as_completed(ctx, world):
    order = []
    for first in asyncio.as_completed(spawn(world, "abc")):
        order += labels([await first])
        await world.pay(f"place {len(order)} for {order[-1]}")
    assert sorted(order) == list("abc")
    return order


@pattern
async def timeout(ctx, world):
    tickets = []
    with suppress(TimeoutError):
        async with asyncio.timeout(3 * MOMENT):
            for name in "abc":
                tickets.append(await look_then_pay(world, name))
    return [*tickets, await world.pay(f"after {len(tickets)}")]


@pattern
async def wait_for(ctx, world):
    try:
        quote = await asyncio.wait_for(world.look("quote"), MOMENT)
    except TimeoutError:
        quote = await world.look("fallback")
    return await asyncio.wait_for(world.pay(labels([quote])[0]), MOMENT)


@pattern
async def sleep(ctx, world):
    async def nap(name, seconds):
        began = ctx.now()
        await asyncio.sleep(seconds)
        assert (ctx.now() - began).total_seconds() >= seconds
        world.saw((name, ctx.now(), asyncio.get_running_loop().time()))
        return await world.pay("awake")

    return await asyncio.gather(nap("a", MOMENT), nap("b", MOMENT), nap("c", 0), world.look("d"))


@pattern
async def lock(ctx, world):
    lock, inside = asyncio.Lock(), []

    async def take_turn(name):
        await world.look(name)
        async with lock:
            inside.append(name)
            await world.pay(f"turn {len(inside)}")
            assert inside[-1] == name

    await asyncio.gather(*map(take_turn, "abc"))
    return inside


@pattern
async def semaphore_and_condition(ctx, world):
    room, changed, finished = asyncio.Semaphore(2), asyncio.Condition(), []

    async def work(name):
        async with room:
            ticket = await world.pay(name)
        async with changed:
            finished.append(ticket)
            changed.notify_all()

    async def report():
        async with changed:
            await changed.wait_for(lambda: len(finished) >= 2)
        return await world.pay("+".join(labels(finished)))

    return await asyncio.gather(report(), *map(work, "abcd"))


@pattern
async def queue(ctx, world):
    queue, handled = asyncio.Queue(maxsize=1), {}

    async def consume(name):
        while True:
            item = await queue.get()
            handled[item] = (name, await world.pay(item))
            queue.task_done()

    consumers = [asyncio.create_task(consume(name), name=name) for name in "xy"]
    for item in "abcd":
        await queue.put(labels([await world.look(item)])[0])
    await queue.join()
    for consumer in consumers:
        consumer.cancel()
    assert sorted(handled) == list("abcd")
    return handled


@pattern
async def async_generator(ctx, world):
    async def pages():
        try:
            for name in "abc":
                yield await world.look(name)
        finally:
            await world.pay("close")

    async with aclosing(pages()) as stream:
        return [await anext(stream), await anext(stream)]


@pattern
async def anyio_task_group(ctx, world):
    tickets = []

    async def work(name):
        tickets.append(await look_then_pay(world, name))

    with anyio.move_on_after(3 * MOMENT) as scope:
        async with anyio.create_task_group() as group:
            for name in "abc":
                group.start_soon(work, name, name=name)
    assert scope.cancel_called or len(tickets) == 3
    return [*tickets, await world.pay(f"after {len(tickets)}")]


@pattern
async def chance_in_sibling_tasks(ctx, world):
    async def draw(name):
        await world.look(name)
        return await world.pay(f"{ctx.uuid()} {ctx.random()} {ctx.now()}")

    return await asyncio.gather(*map(draw, "abc"))
