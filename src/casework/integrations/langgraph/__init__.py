"""LangGraph on casework: a store, a checkpointer, and graphs that run in workflows."""

from casework.extras import needs

with needs("langgraph", "casework.integrations.langgraph"):
    from casework.integrations.langgraph.checkpointer import Checkpointer
    from casework.integrations.langgraph.durable import Durable
    from casework.integrations.langgraph.store import MemoryStore

__all__ = ["Checkpointer", "Durable", "MemoryStore"]
