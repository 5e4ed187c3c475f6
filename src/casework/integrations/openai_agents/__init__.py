"""Agents of the OpenAI Agents SDK in workflows: `await Durable(app, agent).run(prompt)`."""

from casework.extras import needs

with needs("openai-agents", "casework.integrations.openai_agents"):
    from casework.integrations.openai_agents.durable import Durable

__all__ = ["Durable"]
