"""What `Database` is for both SQLAlchemy and Django."""

import copy
import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self, TypedDict

from casework.api.app import App
from casework.api.decorators import _effect
from casework.clock import Duration
from casework.engine.definitions.functions import Approval, Locks
from casework.errors import Invalid, Unavailable
from casework.integrations.appdb.connection import Connector
from casework.integrations.appdb.markers import Markers, TransactionDefinition
from casework.integrations.appdb.outbox import Outbox
from casework.journal.records import CallKind
from casework.names import check_name

logger = logging.getLogger("casework.outbox")

_SWEEP_SECONDS = 1.0
_LONGEST_NAME = 100


class TransactionOptions(TypedDict, total=False):
    timeout: Duration
    retry_for: Duration
    locks: Locks
    approval: Approval | None


class AppDatabase:
    def __init__(self, app: App, connector: Connector, name: str) -> None:
        if not isinstance(app, App):
            raise Invalid(f"Database takes the App first, not {type(app).__name__}")
        check_name(name, "the name", _LONGEST_NAME)
        self._app, self._connector, self._name = app, connector, name
        self._outbox, self._markers = Outbox(app, connector, name), Markers(app, connector, name)
        self._trouble: type[Exception] | None = None
        app._registry.chores[self._sweep] = _SWEEP_SECONDS

    def for_tenant(self, name: str) -> Self:
        """Gives the same database, whose `start` and `send` act for another tenant.

        Args:
            name: The tenant's name, as for `app.for_tenant`.

        Returns:
            A database that shares this one's tables and connections.
        """
        other = copy.copy(self)
        other._outbox = Outbox(self._app.for_tenant(name), self._connector, self._name)
        return other

    async def _sweep(self) -> None:
        def both() -> None:
            self._outbox.sweep()
            self._markers.sweep()

        try:
            await self._connector.run(both)
        except Unavailable:
            raise
        except Exception as error:  # its text may quote a row
            if type(error) is not self._trouble:
                logger.warning(
                    "cannot sweep casework's tables in the application's database (%s): if it is"
                    " up, see that they have been created",
                    type(error).__name__,
                )
            self._trouble = type(error)
        else:
            self._trouble = None

    def _effect_options(self, options: TransactionOptions) -> dict[str, Any]:
        if unknown := options.keys() - TransactionOptions.__optional_keys__:
            raise TypeError(f"a transaction has no option {min(unknown)!r}")
        # No time to settle, since a check shuts out the attempts that it has not found.
        given: Any = {"settle": 0, "retry_for": timedelta(days=365), **options}
        return {"cls": TransactionDefinition, "kind": CallKind.EFFECT, **_effect(**given)}


def require_function(function: Callable[..., Any]) -> None:
    if not (callable(function) and hasattr(function, "__name__")):
        raise Invalid("the decorator takes a function; options such as name= go by keyword")
