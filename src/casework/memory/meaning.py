"""Embeddings from the user's function, stored so that a dot product is their similarity."""

import asyncio
import inspect
import math
import struct
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from operator import mul
from typing import SupportsFloat

from casework.errors import Invalid, TimedOut

Vector = Iterable[SupportsFloat]
Embed = Callable[[str], Vector | Awaitable[Vector]]

_MAX_DIMENSIONS = 65_536
_TIMEOUT_SECONDS = 60


async def embedding(embed: Embed, text: str) -> bytes:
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


def similarities(wanted: bytes, stored: list[bytes]) -> list[float]:
    unpack = struct.Struct(f"<{len(wanted) // 4}f").unpack
    direction = unpack(wanted)
    return [sum(map(mul, direction, unpack(each))) for each in stored]
