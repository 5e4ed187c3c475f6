"""What a subject's module needs in order to state its checks.

    checks = Subject("cases")

    @checks.add("one matter is split over two cases, and is handled twice")
    async def one_case_a_key(env: Environment) -> None:
        same((await env.app.cases.open("claim", keys)).opened, False, "opening again")

`assert` is never used, since `python -O` would make every check pass.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

from casework.testing.conformance.environment import Environment

Refusal = TypeVar("Refusal", bound=Exception)
Body = Callable[[Environment], Coroutine[Any, Any, None]]


class Broken(Exception):
    """A promise was not kept."""


class Check(NamedTuple):
    name: str
    cost: str
    body: Body


class Subject:
    def __init__(self, name: str) -> None:
        self.name = name
        self.checks: list[Check] = []

    def add(self, cost: str) -> Callable[[Body], Body]:
        """`cost` says what it would cost a user if the check failed."""

        def register(body: Body) -> Body:
            self.checks.append(Check(f"{self.name}.{body.__name__}", cost, body))
            return body

        return register


def same(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise Broken(f"{what}: expected {wanted!r:.300}, got {found!r:.300}")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Broken(problem)


async def refused(error: type[Refusal], attempt: Awaitable[object], what: str) -> Refusal:
    try:
        found = await attempt
    except error as refusal:
        return refusal
    except Exception as other:
        raise Broken(f"{what}: expected {error.__name__}, got {other!r:.300}") from other
    raise Broken(f"{what}: expected {error.__name__}, got {found!r:.300}")
