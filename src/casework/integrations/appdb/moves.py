"""Moving a row of the outbox into casework's store.

A move leaves a receipt in the store, in the same transaction, so any number of movers can race.
An erasure cannot see the rows, so a move judges its row against the erasures made since.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, TypeVar

from casework import codec, subjects, tombstones
from casework.api.app import App
from casework.cases import store as cases
from casework.db import Transaction
from casework.erasure import keys as content_keys
from casework.erasure.responses import event_name
from casework.errors import CaseworkError, Conflict, Corrupt, Forgotten, Unavailable
from casework.events import matching
from casework.events.dead_letters import OUTBOX
from casework.events.records import Delivery
from casework.integrations.appdb import sealing
from casework.runs import copies
from casework.runs.limits import Limits
from casework.runs.starting import Input, Launch, Started, run_of_key

logger = logging.getLogger("casework.outbox")

T = TypeVar("T")

_SHOWN = ("workflow", "kind", "keys")


async def move(app: App, row_id: str, stored: str) -> bool:
    """Whether the store has it now."""
    request = codec.load(stored, f"the outbox's row {row_id}")
    app = app.for_tenant(request["tenant"])
    app = app._within(unit := _Move(app, row_id, request))
    # Erasure tells which run made a thing, and that is not whoever moves the row.
    vars(app)["_calling_run"] = lambda: request.get("caller")
    try:
        await unit.make(app)
    except _AlreadyMoved:
        pass
    except _IsCopy:
        return False
    return True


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
    options = request["options"] | {"id": _event_of(row_id, request)[1]}
    await app.events.send(request["kind"], request["keys"], payload, **options)


def _event_of(row_id: str, request: dict[str, Any]) -> tuple[str, str]:
    return request["options"].get("source", "app"), request["options"].get("id") or row_id


async def _keep_refusal(
    app: App, row_id: str, request: dict[str, Any], refusal: CaseworkError
) -> None:
    """As a dead letter, which every door shows, and which erasure reaches."""
    action, options = request["action"], request["options"]
    given = codec.load(request["stored"], row_id) if "stored" in request else request.get("input")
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


def _without_content(request: dict[str, Any]) -> dict[str, Any]:
    """Only what an erasure would have left of the run or the event."""
    options = request.get("options", {})
    kept = {name: request[name] for name in ("action", "workflow", "kind") if name in request}
    return kept | {"options": {name: options.get(name) for name in ("key", "id", "source", "to")}}


def _judge(tx: Transaction, request: dict[str, Any], *, is_refused: bool) -> set[str]:
    """Gives the digests of the row's subjects, or raises if an erasure would have taken it.

    It is also about whomever the run or the case that it is meant for is about.
    """
    tenant, options = request["tenant"], request["options"]
    spec = cases.CaseSpec(**request["case"]) if request.get("case") else None
    run_id = options.get("to")
    if is_refused and options.get("key"):  # a mere repeat stores nothing
        run_id = run_of_key(tx, tenant, options["key"])
    named = filter(None, [options.get("subject"), spec.subject if spec else None])
    about = set(map(subjects.digest, named))
    names: list[tombstones.Name] = []
    if case_id := options.get("case"):
        names.append(("case", case_id))
    elif spec:
        names += [("held key", pair) for pair in spec.keys]
        case_id = cases.holder(tx, tenant, spec.keys)
    meant_for: dict[subjects.Kind, str | None] = {"run": run_id, "case": case_id}
    for kind, thing in meant_for.items():
        links = subjects.links_of(tx, tenant, kind, [thing])[thing] if thing else ()
        about.update(link.digest for link in links)
    names += [("subject", digest) for digest in about]

    def is_erased(run_id: str | None) -> bool:
        sql = "SELECT erased FROM runs WHERE tenant = ? AND id = ?"
        return run_id is not None and tx.one(sql, tenant, run_id) == (1,)

    times = tombstones.find(tx, tenant, names).values()
    # An erasure that had to wait for a run also takes what that made in the meantime.
    if is_erased(run_id) or (
        times and (max(times) >= request["at"] or is_erased(request["caller"]))
    ):
        raise Forgotten("its subject, run or case has been erased", what="row")
    return about


class _AlreadyMoved(Exception):
    pass


class _IsCopy(Exception):
    pass


class _Move:
    """The unit of work of one move."""

    def __init__(self, app: App, row_id: str, request: dict[str, Any]) -> None:
        self._session = replace(app._session, unit_of_work=None)
        self._id, self._request = row_id, request
        #: What is stored for the row: what it asks for, or a dead letter with or without content.
        self._outcome: Literal["taken", "refused", "erased"] = "taken"
        #: The id of the key that the row is encrypted with.
        self._key: bytes | None = None

    async def make(self, app: App) -> None:
        try:
            await self._take_or_refuse(app)
        except Forgotten as refusal:
            self._outcome = "erased"
            await _keep_refusal(app, self._id, _without_content(self._request), refusal)

    async def _take_or_refuse(self, app: App) -> None:
        row_id, request = self._id, self._request
        if "sealed" in request:
            self._key, clear = await sealing.unseal(app._database, request["sealed"], row_id)
            request |= codec.load(clear, f"the outbox's row {row_id}")
        try:
            await (_start if request["action"] == "start" else _send)(app, row_id, request)
        except (Unavailable, Corrupt, Forgotten):
            raise
        except CaseworkError as refusal:
            self._outcome = "refused"
            await _keep_refusal(app, row_id, request, refusal)

    def commit(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        tenant = self._session.tenant()

        def once(tx: Transaction) -> T:
            if is_copy(tx, tenant):
                raise _IsCopy
            tombstones.exclude_erasures(tx, tenant)
            sql = "INSERT INTO outbox_receipts (tenant, id) VALUES (?, ?)"
            if not tx.one(
                f"{sql} ON CONFLICT (tenant, id) DO NOTHING RETURNING id", tenant, self._id
            ):
                raise _AlreadyMoved
            is_refused, about = self._outcome == "refused", set[str]()
            if self._outcome != "erased":
                about = _judge(tx, self._request, is_refused=is_refused)
            result = work(tx)
            if result is Delivery.NOT_WAITING:
                raise Conflict("the run to which it was addressed was not waiting for it")
            if is_refused:
                letter = str(matching.get(tx, tenant, OUTBOX, self._id).position)
                for digest in about:
                    subjects.link_digest(tx, tenant, "event", letter, digest)
            if self._key:  # the application's backups keep the row
                content_keys.adopt(tx, tenant, self._key, self._made(result))
            return result

        return self._session.commit(once)

    def _made(self, result: object) -> list[tuple[str, str]]:
        """What now holds the row's content. A repeat has made nothing."""
        if self._outcome == "erased" or result is Delivery.DUPLICATE:
            return []
        if isinstance(result, Started):
            return [("run", result.id)] if result.created else []
        if self._outcome == "refused":
            return [("event", event_name(OUTBOX, self._id))]
        return [("event", event_name(*_event_of(self._id, self._request)))]


def is_copy(tx: Transaction, tenant: str) -> bool:
    """A tenant of whom a copy has never heard belongs to the original too."""
    held = copies.held(tx)
    if not held or tenant in held:
        return bool(held)
    return tx.one("SELECT 1 FROM runs WHERE tenant = ? LIMIT 1", tenant) is None
