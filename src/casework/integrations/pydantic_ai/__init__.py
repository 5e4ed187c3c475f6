"""Pydantic AI agents in workflows: `Agent(..., capabilities=[Durable(app)])`."""

from casework.extras import needs

with needs("pydantic-ai", "casework.integrations.pydantic_ai"):
    from casework.integrations.pydantic_ai.durable import Durable
    from casework.integrations.pydantic_ai.memory import memory_tools

__all__ = ["Durable", "memory_tools"]
