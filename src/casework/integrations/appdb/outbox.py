"""Starts and events that commit with the application's rows, and wait there to be moved."""

import asyncio
import json
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypedDict, TypeVar

from casework import codec
from casework.api.app import App
from casework.clock import Duration, system_clock
from casework.errors import CaseworkError, Unavailable
from casework.events.service import Events
from casework.graphs import launching
from casework.integrations.appdb import moves, sealing
from casework.integrations.appdb.connection import Connector
from casework.names import Keys, check_keys, new_id
from casework.runs.starting import Launch, Start
from casework.session import Operation

logger = logging.getLogger("casework.outbox")

T = TypeVar("T")

_PAGE = 100
# The request that has committed waits no longer for the store. A worker then moves its rows.
_AT_ONCE_SECONDS = 2.0


class SendOptions(TypedDict, total=False):
    id: str | None
    source: str
    to: str | None
    broadcast: bool
    keep_for: Duration
    subject: str | None


class Outbox:
    def __init__(self, app: App, connector: Connector, name: str) -> None:
        self._app, self._connector, self._name = app, connector, name

    def start(self, handle: Any, workflow: Any, input: Any, options: dict[str, Any]) -> str:
        """Checks all that needs no lock, and adds a row. It returns the row's id."""
        registry, session = self._app._registry, self._app._session
        scope, launch = session.scope(), None
        if isinstance(workflow, str) and not registry.has(workflow):
            launch = self._connector.wait(launching.by_name(session, registry, workflow, input))
        if launch is not None:
            request = {"workflow": workflow, "input": input}
        else:
            launch = registry.workflow(workflow).launch(input)
            request = _described(launch)
        start = Start.of(scope, launch, **options)
        options = options | {
            "limits": start.limits and vars(start.limits),
            "tags": dict(options["tags"]) if options.get("tags") else None,
        }
        return self._add(handle, scope.tenant, "start", {**request, "options": options})

    def send(
        self, handle: Any, kind: str, keys: Keys | None, payload: Any, options: dict[str, Any]
    ) -> str:
        tenant, pairs = self._app._acting_tenant(), check_keys(keys)
        with suppress(StopIteration):
            Events(_Unsent()).send(kind, pairs, payload, **options).send(None)
        stored = codec.store(payload, None, "the event's payload").decode()
        request = {"kind": kind, "keys": pairs, "stored": stored, "options": options}
        return self._add(handle, tenant, "send", request)

    def _add(self, handle: Any, tenant: str, action: str, request: dict[str, Any]) -> str:
        row_id, outside = new_id(), {"tenant": tenant, "action": action}
        body = {**outside, **request, "caller": self._app._calling_run(), "at": system_clock()}
        stored = codec.store(body, None, f"the {action}").decode()
        if self._app._database.keys:
            key = self._connector.wait(sealing.new_key(self._app._database))
            stored = json.dumps(outside | {"sealed": sealing.seal(key, stored, row_id)})
        self._connector.execute(
            handle,
            "INSERT INTO casework_outbox (id, app, request) VALUES (:id, :app, :request)",
            id=row_id,
            app=self._name,
            request=stored,
        )
        return row_id

    def move_committed(self, ids: Sequence[str]) -> None:
        """It never raises, since the caller's transaction has committed."""
        deadline = time.monotonic() + _AT_ONCE_SECONDS
        try:
            for first in range(0, len(ids), _PAGE):
                # Read back, since a savepoint or the whole transaction may have been rolled back.
                marks, values = _among(ids[first : first + _PAGE])
                self._move_rows(self._read(f"id IN ({marks})", **values), deadline)
        except Exception as error:
            name = type(error).__name__
            logger.warning("a start or an event is left in the outbox for a worker: %s", name)

    def sweep(self) -> None:
        after = -1
        while rows := self._read("place > :after", after=after):
            self._move_rows(rows, None)
            after = rows[-1][0]

    def _read(self, which: str, **values: Any) -> Sequence[Any]:
        sql = f"SELECT place, id, request FROM casework_outbox WHERE app = :app AND {which}"
        with self._connector.begin() as handle:
            sql += f" ORDER BY place LIMIT {_PAGE}"
            return self._connector.execute(handle, sql, app=self._name, **values).rows

    def _move_rows(self, rows: Sequence[Any], deadline: float | None) -> None:
        moved = []
        for _, row_id, request in rows:
            seconds = None if deadline is None else deadline - time.monotonic()
            try:
                if self._connector.wait(
                    asyncio.wait_for(moves.move(self._app, row_id, request), seconds)
                ):
                    moved.append(row_id)
            except Unavailable:
                raise
            except (CaseworkError, LookupError, TypeError) as error:  # it must not stop the others
                logger.error("the outbox's row %s cannot move: %s", row_id, type(error).__name__)
        if moved:
            marks, values = _among(moved)
            with self._connector.begin() as handle:
                sql = f"DELETE FROM casework_outbox WHERE id IN ({marks})"
                self._connector.execute(handle, sql, **values)


def _among(ids: Sequence[str]) -> tuple[str, dict[str, str]]:
    values = {f"id{place}": each for place, each in enumerate(ids)}
    return ", ".join(f":{name}" for name in values), values


def _described(launch: Launch) -> dict[str, Any]:
    """With the input as it was validated, so that whoever moves it needs none of the code."""
    given = launch.input
    return {
        "workflow": launch.workflow,
        "queue": launch.queue,
        "stored": given.data.decode(),
        "digest": given.digest,
        "given": given.given,
        "case": given.case_spec and vars(given.case_spec),
    }


class _Unsent:
    """A session that does nothing, so that a call only checks its arguments."""

    async def write(self, operation: Operation[T]) -> Any:
        return None

    read = write
