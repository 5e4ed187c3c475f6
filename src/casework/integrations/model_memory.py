"""A model's view of memory: one purpose, limited sensitivity, and only untrusted writes."""

from typing import Any

from casework.erasure.memories import Memories
from casework.memory.records import Memory, Sensitivity
from casework.names import check_choice, check_name


class ModelMemory:
    def __init__(self, memory: Memories, purpose: str, max_sensitivity: str) -> None:
        self._memory = memory._for_a_model()
        self._purpose = check_name(purpose, "the purpose")
        self._cap = check_choice(max_sensitivity, Sensitivity, "the highest sensitivity")

    async def recall(self, subject: str, query: str | None) -> list[dict[str, Any]]:
        found = await self._memory.recall(
            subject,
            purpose=self._purpose,
            query=query or None,
            by_meaning=bool(query and self._memory._embed),
            max_sensitivity=self._cap,
        )
        return [
            {"content": each.content, "trust": str(each.trust), "at": each.created_at.isoformat()}
            for each in found
        ]

    async def remember(self, subject: str, fact: str, **options: Any) -> Memory:
        return await self._memory.remember(
            fact,
            subject=subject,
            purpose=self._purpose,
            trust="untrusted",
            derived_from=self._memory._handed_out_about(subject),
            **options,
        )
