"""What `compare.py` has each engine do."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, replace

IN_FLIGHT = 100
LINES = [{"sku": "A-1", "cents": 250}] * 10


async def in_flight(works: Iterable[Awaitable]) -> list:
    """Awaits them all, with at most `IN_FLIGHT` under way at once."""
    slots = asyncio.Semaphore(IN_FLIGHT)

    async def in_turn(work: Awaitable) -> object:
        async with slots:
            return await work

    return await asyncio.gather(*map(in_turn, works))


@dataclass(frozen=True)
class Calls:
    """Runs that make one call after another. The rate counts calls."""

    runs: int
    each: int
    #: Whether the function is a plain `def`.
    blocking: bool = False
    #: The characters that each call takes and returns.
    payload: int = 0

    def small(self) -> "Calls":
        return replace(self, runs=1, each=5)


@dataclass(frozen=True)
class Orders:
    """Each is started under a key, is priced, waits for its goods and is paid.

    All are started first. Then each gets its event, and its result is read. The rate counts orders.
    """

    runs: int

    def small(self) -> "Orders":
        return Orders(10)

    def numbers(self) -> list[str]:
        return [f"{index} of {self.runs}" for index in range(self.runs)]

    def results(self) -> list[str]:
        return [f"{number}:2500" for number in self.numbers()]


WORKLOADS = {
    "chain": Calls(1, 500),
    "fanout": Calls(300, 10),
    "def": Calls(300, 10, blocking=True),
    "10kB": Calls(300, 10, payload=10_000),
    "orders": Orders(300),
}
