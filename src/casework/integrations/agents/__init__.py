"""What the adapters share, and all that another one needs: for any loop over a model's API."""

from casework.integrations.agents.durable import Durable
from casework.integrations.agents.messages import Reply, ToolCall, Usage
from casework.integrations.agents.options import DurableOptions
from casework.integrations.agents.turns import Turn

__all__ = ["Durable", "DurableOptions", "Reply", "ToolCall", "Turn", "Usage"]
