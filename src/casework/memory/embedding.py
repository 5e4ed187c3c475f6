"""Embeddings from the user's function, stored so that a dot product is their similarity."""

import asyncio
import inspect
import math
import struct
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from operator import mul
from typing import SupportsFloat

from casework.errors import Invalid, TimedOut
from casework.names import new_id

Vector = Iterable[SupportsFloat]
Embed = Callable[[str], Vector | Awaitable[Vector]]

_MAX_DIMENSIONS = 65_536
_TIMEOUT_SECONDS = 60
#: A cosine of 0.995. Providers give slightly different numbers for one text from call to call.
_NOISE = 0.1

#: A tenant, a memory's id and its version.
_Named = tuple[str, str, int]


@dataclass(frozen=True)
class Embedder:
    """The user's function, and what this process has learnt about it."""

    function: Embed
    #: Stored with its embeddings.
    label: str = field(default_factory=new_id)
    #: For each other label, the memories whose embeddings it has reproduced.
    witnesses: dict[str, set[_Named]] = field(default_factory=dict)
    #: Until when each memory that it refused is not offered again.
    refusals: dict[_Named, float] = field(default_factory=dict)

    async def embed(self, text: str) -> bytes:
        return await _embedding(self.function, text)


async def _embedding(embed: Embed, text: str) -> bytes:
    limit = asyncio.timeout(_TIMEOUT_SECONDS)
    try:
        async with limit:
            direct = inspect.iscoroutinefunction(embed)
            given = embed(text) if direct else await asyncio.to_thread(embed, text)
            vector = await given if inspect.isawaitable(given) else given
    except TimeoutError:
        if limit.expired():
            raise TimedOut(f"the embed function took over {_TIMEOUT_SECONDS} seconds") from None
        raise
    try:
        numbers = [float(number) for number in islice(vector, _MAX_DIMENSIONS + 1)]
    except (TypeError, ValueError, OverflowError):
        raise Invalid("the embed function must return one flat list of numbers") from None
    length = math.hypot(*numbers)
    if not 0 < len(numbers) <= _MAX_DIMENSIONS or not math.isfinite(length):
        raise Invalid(f"an embedding must be 1 to {_MAX_DIMENSIONS:,} finite numbers")
    return struct.pack(f"<{len(numbers)}f", *(number / (length or 1) for number in numbers))


def are_alike(one: bytes, other: bytes) -> bool:
    unpack = struct.Struct(f"<{len(one) // 4}f").unpack
    return math.dist(unpack(one), unpack(other)) <= _NOISE


def similarities(wanted: bytes, stored: list[bytes]) -> list[float]:
    unpack = struct.Struct(f"<{len(wanted) // 4}f").unpack
    direction = unpack(wanted)
    return [sum(map(mul, direction, unpack(each))) for each in stored]
