"""Which memories a token may read. The HTTP API and the console both go by this."""

from casework.access.records import Token, TokenScope
from casework.memory.records import Memory, Sensitivity
from casework.memory.service import Memories


def cap(token: Token, wanted: Sensitivity = Sensitivity.SECRET) -> Sensitivity:
    """The `max_sensitivity` for a recall."""
    is_allowed = wanted != Sensitivity.SECRET or TokenScope.SECRET in token.scopes
    return wanted if is_allowed else Sensitivity.CONFIDENTIAL


async def is_withheld(token: Token, memories: Memories, memory: Memory) -> bool:
    """A memory that has been made secret takes its earlier versions along."""
    if TokenScope.SECRET in token.scopes:
        return False
    current = await memories.get(memory.id) if memory.superseded_at else memory
    return Sensitivity.SECRET in (memory.sensitivity, current.sensitivity)
