"""Which memories a token may read. The HTTP API and the console both go by this."""

from casework.access.records import Token, TokenScope
from casework.memory.records import Memory, Sensitivity
from casework.memory.service import Memories


def cap(token: Token, wanted: Sensitivity = Sensitivity.SECRET) -> Sensitivity:
    """The `max_sensitivity` for a recall."""
    is_allowed = wanted != Sensitivity.SECRET or TokenScope.SECRET in token.scopes
    return wanted if is_allowed else Sensitivity.CONFIDENTIAL


async def is_withheld(token: Token, memories: Memories, memory: Memory) -> bool:
    """A secret version takes the earlier ones along, whatever is written after it."""
    if TokenScope.SECRET in token.scopes:
        return False
    if memory.sensitivity == Sensitivity.SECRET:
        return True
    return memory.superseded_at is not None and await memories._was_secret_after(memory)
