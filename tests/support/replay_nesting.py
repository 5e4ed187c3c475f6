"""The ways in which a call can sit inside timeouts, tasks and groups."""

import asyncio
from contextlib import asynccontextmanager

import anyio

LIMIT, NEVER = 5, 10**6


async def timeout(work, seconds=NEVER):
    async with asyncio.timeout(seconds):
        return await work()


async def wait_for(work, seconds=NEVER):
    return await asyncio.wait_for(work(), seconds)


async def fail_after(work, seconds=NEVER):
    with anyio.fail_after(seconds):
        return await work()


async def cancel_by_hand(work, seconds):
    task = asyncio.create_task(work())
    await asyncio.wait([task], timeout=seconds)
    task.cancel()
    try:
        return await task
    except asyncio.CancelledError:
        raise TimeoutError from None


async def task(work):
    return await asyncio.create_task(work())


async def gather(work):
    return (await asyncio.gather(work(), asyncio.sleep(0)))[0]


async def task_group(work):
    async with asyncio.TaskGroup() as group:
        member = group.create_task(work())
    return member.result()


async def anyio_group(work):
    results = []

    async def keep():
        results.append(await work())

    async with anyio.create_task_group() as group:
        group.start_soon(keep)
    return results[0]


async def group_in_a_context_manager(work):
    @asynccontextmanager
    async def supervisor():
        async with asyncio.TaskGroup() as group:
            yield group

    async with supervisor() as group:
        member = group.create_task(work())
    return member.result()


async def wait_for_in_a_generator(work):
    async def receipts():
        yield await wait_for(work)

    return [receipt async for receipt in receipts()].pop()


async def twin_timeout(work):
    return await timeout(work, LIMIT)


LIMITS = [timeout, wait_for, fail_after, cancel_by_hand]
WRAPPERS = [timeout, wait_for, fail_after, task, gather, task_group, anyio_group, twin_timeout]
WRAPPERS += [group_in_a_context_manager, wait_for_in_a_generator]
BY_NAME = {wrapper.__name__: wrapper for wrapper in WRAPPERS}


def nest(work, names):
    for name in reversed(names):
        work = lambda inner=work, wrapper=BY_NAME[name]: wrapper(inner)  # noqa: E731
    return work


async def beside_in_a_group(work, other):
    async with asyncio.TaskGroup() as group:
        group.create_task(work())
        await other()


async def beside_in_an_anyio_group(work, other):
    async with anyio.create_task_group() as group:
        group.start_soon(work)
        group.start_soon(other)


BESIDE = {
    "gather": lambda work, other: asyncio.gather(work(), other()),
    "lenient": lambda work, other: asyncio.gather(other(), work(), return_exceptions=True),
    "inner gather": lambda work, other: asyncio.gather(asyncio.gather(work(), other()), other()),
    "group": beside_in_a_group,
    "anyio group": beside_in_an_anyio_group,
    "group in a gather": lambda work, other: asyncio.gather(
        beside_in_a_group(work, other), other()
    ),
}
