"""A quick trial of what a run's loop assumes about asyncio's insides.

If one of its private names has moved, a cancellation could lose an effect's outcome without a word.
"""

import asyncio
import platform
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from casework.engine.guard.refusals import Guard
from casework.engine.loop.event_loop import RunLoop
from casework.engine.loop.tasks import RunTask
from casework.errors import Invalid

Work = Coroutine[Any, Any, None]


async def _in_a_group(work: Work) -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(work)


_WAYS: dict[str, Callable[[Work], Awaitable[Any]]] = {
    "await": lambda work: work,
    "create_task": lambda work: asyncio.create_task(work),
    "gather": lambda work: asyncio.gather(work, asyncio.Event().wait()),
    "wait_for": lambda work: asyncio.wait_for(work, 60),
    "TaskGroup": _in_a_group,
}


async def require_working_asyncio() -> None:
    loop = asyncio.get_running_loop()
    answer: asyncio.Future[list[str]] = loop.create_future()
    # From a plain callback, since a run's loop cannot be drained inside a task.
    loop.call_soon(lambda: None if answer.done() else answer.set_result([*filter(_fails, _WAYS)]))
    if failed := await answer:
        raise Invalid(
            f"casework cannot run workflows on this Python ({platform.python_implementation()}"
            f" {platform.python_version()}), or under a library that has changed asyncio:"
            f" its self-test fails for {', '.join(failed)}. Upgrade casework, or change Python"
        )


def _fails(way: str) -> bool:
    try:
        expected = ["held back", "outcome", "went on", "cancelled"]
        seen = _cancel_during_an_effect(way)
    except Exception:
        return True
    return seen != [each for each in expected if way != "gather" or each != "went on"]


def _cancel_during_an_effect(way: str) -> list[str]:
    """The effect's outcome must arrive, and the cancellation be felt only after that."""
    loop: RunLoop = RunLoop(Guard("self-test", ""), 1, lambda _: loop.bare_future(), None)  # type: ignore[abstract]
    outcome, seen, tasks = loop.bare_future(), list[str](), list[RunTask]()

    async def effect() -> None:
        task: Any = asyncio.current_task()
        task.shield = lambda: None if seen else seen.append("held back")
        tasks.append(task)
        seen.append(await outcome)

    async def workflow() -> None:
        try:
            await _WAYS[way](effect())
            seen.append("went on")
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            seen.append("cancelled")

    main = loop.create_task(workflow())
    loop.drain()
    loop.call_soon(main.cancel)
    loop.drain()
    [task] = tasks
    if (task.branch is main.branch) != (way in ("await", "wait_for")):
        seen.append("on the wrong branch")
    task.shield = None
    outcome.set_result("outcome")
    loop.call_soon(task.release)
    loop.drain()
    return seen
