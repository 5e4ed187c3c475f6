"""Starts and events that commit with the application's rows, and then move into casework's store.

A move leaves a receipt in the store, in the same transaction, so any number of movers can race.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypedDict, TypeVar

from casework import codec, subjects
from casework.api.app import App
from casework.cases import store as cases
from casework.clock import Duration
from casework.db import Transaction
from casework.errors import CaseworkError, Conflict, Corrupt, Unavailable
from casework.events import matching
from casework.events.dead_letters import OUTBOX
from casework.events.records import Delivery
from casework.events.service import Events
from casework.graphs import launching
from casework.integrations.appdb.connection import Connector
from casework.names import Keys, check_keys, new_id
from casework.runs import copies
from casework.runs.limits import Limits
from casework.runs.starting import Input, Launch, Start, run_of_key
from casework.session import Operation

logger = logging.getLogger("casework.outbox")

T = TypeVar("T")

_PAGE = 100
_SHOWN = ("workflow", "kind", "keys")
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
        row_id, body = new_id(), {"tenant": tenant, "action": action, **request}
        body["caller"] = self._app._calling_run()
        self._connector.execute(
            handle,
            "INSERT INTO casework_outbox (id, app, request) VALUES (:id, :app, :request)",
            id=row_id,
            app=self._name,
            request=codec.store(body, None, f"the {action}").decode(),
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
                if self._connector.wait(asyncio.wait_for(self._move(row_id, request), seconds)):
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

    async def _move(self, row_id: str, stored: str) -> bool:
        """Whether the store has it now."""
        request = codec.load(stored, f"the outbox's row {row_id}")
        app = self._app.for_tenant(request["tenant"])
        app = app._within(receipt := _Receipt(app, row_id))
        # Erasure tells which run made a thing, and that is not whoever moves the row.
        vars(app)["_calling_run"] = lambda: request["caller"]
        try:
            try:
                await (_start if request["action"] == "start" else _send)(app, row_id, request)
            except (Unavailable, Corrupt):
                raise
            except CaseworkError as refusal:
                receipt.along = lambda tx: _link_refusal(tx, row_id, request)
                await _keep_refusal(app, row_id, request, refusal)
        except _AlreadyMoved:
            pass
        except _IsCopy:
            return False
        return True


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


async def _start(app: App, row_id: str, request: dict[str, Any]) -> None:
    options = dict(request["options"])
    options["limits"] = options["limits"] and Limits(**options["limits"])
    if "queue" not in request:  # a graph
        await app.start(request["workflow"], request["input"], **options)
        return
    known = app._registry.workflows.get(request["queue"])
    shape = known.shape(known.parameter.name) if known and known.parameter else None
    given = Input(
        request["stored"].encode(),
        request["digest"],
        request["case"] and cases.CaseSpec(**request["case"]),
        shape if shape and shape.classes else None,
        request["given"],
    )
    launch = Launch(request["workflow"], request["queue"], given)
    await app._launch(launch, **options)


async def _send(app: App, row_id: str, request: dict[str, Any]) -> None:
    payload = codec.Encoded(codec.parse(request["stored"], f"the outbox's row {row_id}"))
    await app.events.send(request["kind"], request["keys"], payload, **request["options"])


async def _keep_refusal(
    app: App, row_id: str, request: dict[str, Any], refusal: CaseworkError
) -> None:
    """As a dead letter, which every door shows, and which erasure reaches."""
    action, options = request["action"], request["options"]
    given = codec.load(request["stored"], row_id) if "stored" in request else request["input"]
    payload = {name: value for name, value in request.items() if name in _SHOWN}
    payload |= {"input" if action == "start" else "payload": given, "error": str(refusal)}
    payload["options"] = {name: value for name, value in options.items() if value is not None}
    await app.events.send(
        f"{action}.refused",
        payload=payload,
        id=row_id,
        source=OUTBOX,
        keep_for=timedelta(0),
        subject=options.get("subject"),
    )
    logger.error(
        "a %s that the application committed was refused (%s): see `casework events dead`",
        *(action, type(refusal).__name__),
        extra={"tenant": app.tenant},
    )


def _link_refusal(tx: Transaction, row_id: str, request: dict[str, Any]) -> None:
    """The letter is about whomever the run or the case that it was meant for is about."""
    tenant, options = request["tenant"], request["options"]
    letter = str(matching.get(tx, tenant, OUTBOX, row_id).position)
    run_id = options.get("to") or (options.get("key") and run_of_key(tx, tenant, options["key"]))
    case_id = options.get("case")
    if not case_id and request.get("case"):
        spec = cases.CaseSpec(**request["case"])
        subjects.link(tx, tenant, "event", letter, spec.subject)
        case_id = cases.holder(tx, tenant, spec.keys)
    meant_for: dict[subjects.Kind, str | None] = {"run": run_id, "case": case_id}
    for kind, thing in meant_for.items():
        for link in subjects.links_of(tx, tenant, kind, [thing])[thing] if thing else ():
            subjects.link_digest(tx, tenant, "event", letter, link.digest)


class _Unsent:
    """A session that does nothing, so that a call only checks its arguments."""

    async def write(self, operation: Operation[T]) -> Any:
        return None

    read = write


class _AlreadyMoved(Exception):
    pass


class _IsCopy(Exception):
    pass


class _Receipt:
    """The unit of work of one move."""

    def __init__(self, app: App, row_id: str) -> None:
        self._session, self._id = replace(app._session, unit_of_work=None), row_id
        self.along: Callable[[Transaction], None] = lambda tx: None

    def commit(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        tenant = self._session.tenant()

        def once(tx: Transaction) -> T:
            if is_copy(tx, tenant):
                raise _IsCopy
            sql = "INSERT INTO outbox_receipts (tenant, id) VALUES (?, ?)"
            if not tx.one(
                f"{sql} ON CONFLICT (tenant, id) DO NOTHING RETURNING id", tenant, self._id
            ):
                raise _AlreadyMoved
            result = work(tx)
            if result is Delivery.NOT_WAITING:
                raise Conflict("the run to which it was addressed was not waiting for it")
            self.along(tx)
            return result

        return self._session.commit(once)


def is_copy(tx: Transaction, tenant: str) -> bool:
    """A tenant of whom a copy has never heard belongs to the original too."""
    held = copies.held(tx)
    if not held or tenant in held:
        return bool(held)
    return tx.one("SELECT 1 FROM runs WHERE tenant = ? LIMIT 1", tenant) is None
