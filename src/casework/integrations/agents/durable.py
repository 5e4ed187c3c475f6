"""The adapter for a loop of your own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Unpack

from casework.api.app import App
from casework.integrations.agents.options import DurableOptions, Options
from casework.integrations.agents.turns import Turn
from casework.names import check_name


class Durable:
    """An agent whose loop is your own code, or that of a framework with no adapter.

    Args:
        app: The app whose workflows run the agent.
        name: Begins the names of its calls.
        **options: See `DurableOptions`. `price` is given a `Reply`.

    Raises:
        Invalid: An argument is malformed.
    """

    def __init__(self, app: App, *, name: str, **options: Unpack[DurableOptions]) -> None:
        self._options, self._name = Options(app, **options), check_name(name, "the agent's name")

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Turn]:
        """Holds all that the agent does for one prompt. Use it with `async with`, in a workflow.

        Returns:
            The turn, which makes model requests and calls tools.

        Raises:
            Invalid: This is not workflow code.
        """
        turn = Turn(self._options, self._name)
        async with turn._running():
            yield turn
