"""Starting runs and looking at them."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Annotated, Any, Literal
from weakref import WeakKeyDictionary

from fastapi import Depends, Header, Query
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.exceptions import HTTPException

from casework.codec.values import to_json
from casework.db import Transaction
from casework.errors import (
    CaseworkError,
    NeedsRepair,
    NotFound,
    RunCancelled,
    RunFailed,
    TimedOut,
)
from casework.http.answers import Count, Items
from casework.http.bodies import After, Body, GivenLimits, Instant, Limit, limits_of
from casework.http.callers import Answer, Authenticated, Caller, authenticate
from casework.http.routing import OPERATE, READ, START, Routes
from casework.inbox.content import read_by_user_code
from casework.journal import rows
from casework.paging import Page
from casework.runs import listing
from casework.runs.limits import Limits
from casework.runs.records import Call, Grant, Grounds, Intervention, Link, Lock, Run, VersionInUse
from casework.runs.service import RunHandle
from casework.runs.starting import Started
from casework.runs.tags import from_pairs
from casework.runs.workers import LiveWorkers
from casework.session import Scope

routes = Routes("runs", "run")

_RECHECK_SECONDS = 1.0


class Start(Body):
    workflow: str
    input: Any = None
    key: str | None = None
    label: str | None = None
    tags: dict[str, str] | None = None
    case: str | None = None
    subject: str | None = None
    exclusive: str | None = None
    replace: bool = False
    priority: int = 0
    limits: GivenLimits | None = None
    revision: int | None = None
    preset: str | None = None


@dataclass(frozen=True)
class RunWithResult(Run):
    """`result` is null until the run has completed, and once it has been erased."""

    result: Any


@dataclass(frozen=True)
class Input:
    input: Any


@dataclass(frozen=True)
class Verified:
    head: str


@dataclass(frozen=True)
class StartedRun(Run):
    """`created` is false, and the status 200, if the run's `key` had already been used."""

    created: bool


FOUND: dict[int | str, dict[str, Any]] = {
    200: {"model": StartedRun, "description": "The run that had been started before"}
}


_live_workers = WeakKeyDictionary[Transaction, LiveWorkers]()


def _just_started(tx: Transaction, scope: Scope, run_id: str) -> Run:
    """In the transaction that made it. The starts that share one need a single read in all."""
    if tx not in _live_workers:
        _live_workers[tx] = LiveWorkers(tx)
    row = rows.lock(tx, scope.tenant, run_id)
    return listing.describe(row, None, _live_workers[tx], scope.now, detailed=True)


async def started(caller: Caller, starting: Awaitable[RunHandle[Any]]) -> Answer[StartedRun]:
    def read(tx: Transaction, scope: Scope, start: Started | RunHandle[Any]) -> Answer[StartedRun]:
        try:
            if caller.saving and not start.created:  # so that an erasure waits for this commit
                rows.lock(tx, scope.tenant, start.id)
            if isinstance(start, Started) and start.created:
                found = _just_started(tx, scope, start.id)
            else:
                found = listing.get(tx, scope, start.id)
            run = StartedRun(**vars(found), created=start.created)
        except NotFound:
            raise HTTPException(410, f"this key's run, {start.id}, has been pruned") from None
        return Answer(run, 201 if start.created else 200, ("run", run.id))

    with read_by_user_code("the input"):
        return await caller.reread(starting, read)


@routes.post("/runs", START, status=201, responses=FOUND)
async def start(caller: Authenticated, body: Start) -> Answer[StartedRun]:
    """Starts a workflow or a graph. `revision` and `preset` are for a graph.

    `replace` cancels another run, so it also needs the scope operate.
    """
    if body.replace:
        caller.require(OPERATE)
    options: dict[str, Any] = vars(body) | {"by": caller.by, "limits": limits_of(body.limits)}
    name, given = options.pop("workflow"), options.pop("input")
    if body.revision is not None or body.preset is not None:
        return await started(caller, caller.app.graphs.start(name, given, **options))
    del options["revision"], options["preset"]
    return await started(caller, caller.app.start(name, given, **options))


async def _filters(
    status: Annotated[
        str | None, Query(description="Also active, needs_attention or stalled.")
    ] = None,
    workflow: str | None = None,
    case: str | None = None,
    parent: str | None = None,
    ancestor: str | None = None,
    search: str | None = None,
    tag: Annotated[list[str] | None, Query(description="As name=value.")] = None,
    since: Annotated[Instant | None, Query(description="Started then or later.")] = None,
    until: Annotated[Instant | None, Query(description="Started before then.")] = None,
    error: Annotated[str | None, Query(description="An exception's class name.")] = None,
) -> dict[str, Any]:
    related = {"case": case, "parent": parent, "ancestor": ancestor, "tags": from_pairs(tag)}
    outcome = {"status": status, "error": error, "since": since, "until": until}
    return {"workflow": workflow, "search": search, **related, **outcome}


Filters = Annotated[dict[str, Any], Depends(_filters)]


@routes.get("/runs", READ)
async def list_(
    caller: Authenticated,
    filters: Filters,
    order: Literal["newest", "updated"] = "newest",
    limit: Limit = 100,
    after: After = None,
) -> Page[Run]:
    return await caller.app.runs.list(**filters, order=order, limit=limit, after=after)


@routes.get("/runs/matching/count", READ, named="runs_matching_count")
async def count(caller: Authenticated, filters: Filters) -> Count:
    """How many runs match. Give at least one filter."""
    return Count(await caller.app.runs.matching(**filters).count())


@routes.get("/runs/locks", READ)
async def locks(
    caller: Authenticated, name: str | None = None, limit: Limit = 100, after: After = None
) -> Page[Lock]:
    """The locks that calls hold or wait for."""
    return await caller.app.runs.locks(name=name, limit=limit, after=after)


@routes.get("/runs/find", READ)
async def find(caller: Authenticated, key: str | None = None, exclusive: str | None = None) -> Run:
    """The newest run with this key, or with this exclusive name."""
    if run := await caller.app.runs.find(key=key, exclusive=exclusive):
        return run
    raise NotFound("there is no such run", what="run", id=key or exclusive)


@routes.get("/runs/linked", READ)
async def linked(caller: Authenticated, external_id: str) -> Link:
    """The attempt that an outside system's id belongs to."""
    if link := await caller.app.runs.linked(external_id):
        return link
    raise NotFound("no attempt is linked to this id", what="link", id=external_id)


@routes.get("/runs/versions", READ)
async def versions(caller: Authenticated) -> Items[VersionInUse]:
    """The workflows and versions that live runs still need."""
    return Items(await caller.app.runs.versions())


@routes.get("/runs/{id}", READ)
async def get(
    caller: Authenticated,
    id: str,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for its end.")] = 0,
) -> RunWithResult:
    runs, result = caller.app.runs, None
    unfinished = (TimedOut, RunFailed, RunCancelled, NeedsRepair, NotFound)
    if wait:
        with suppress(*unfinished):
            await runs.result(id, timeout=wait)
    if (run := await runs.get(id)).status == "completed":
        with suppress(*unfinished):  # it may have been erased, or have a successor
            result = await runs.result(id, timeout=0)
    return RunWithResult(**vars(run), result=result)


@routes.get("/runs/{id}/input", READ)
async def input_(caller: Authenticated, id: str) -> Input:
    """What the run was started with."""
    return Input(await caller.app.runs.input(id))


@routes.get("/runs/{id}/history", READ)
async def history(caller: Authenticated, id: str) -> Items[Call]:
    return Items(await caller.app.runs.history(id))


@routes.get("/runs/{id}/interventions", READ)
async def interventions(caller: Authenticated, id: str) -> Items[Intervention]:
    return Items(await caller.app.runs.interventions(id))


@routes.get("/runs/{id}/decisions", READ)
async def decisions(caller: Authenticated, id: str) -> Items[Grounds]:
    return Items(await caller.app.runs.decisions(id))


@routes.get("/runs/{id}/limits", READ)
async def limits(caller: Authenticated, id: str) -> Limits:
    return await caller.app.runs.limits(id)


@routes.get("/runs/{id}/grants", READ)
async def grants(caller: Authenticated, id: str) -> Items[Grant]:
    return Items(await caller.app.runs.grants(id))


@routes.get("/runs/{id}/verify", READ)
async def verify(caller: Authenticated, id: str) -> Verified:
    """Checks the journal, and gives its head hash."""
    return Verified(await caller.app.runs.verify(id))


async def _existing(caller: Authenticated, id: str) -> Run:
    """Runs before the stream begins, while an error can still set the HTTP status."""
    return await caller.app.runs.get(id)


@routes.get("/runs/{id}/stream", READ, response_class=EventSourceResponse)
async def stream(
    caller: Authenticated,
    run: Annotated[Run, Depends(_existing)],
    after: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**53)] = None,
) -> AsyncIterator[ServerSentEvent]:
    """What the run's calls emit, as server-sent events. An event `end` follows the last.

    A stream that stops without it was cut off: ask again with Last-Event-ID.
    """
    position, checked = after if last_event_id is None else last_event_id, monotonic()
    with suppress(CaseworkError, HTTPException):  # the client's retry gets the error
        async for chunk in caller.app.runs.stream(run.id, after=position):
            if monotonic() - checked >= _RECHECK_SECONDS:  # the token may have been revoked
                await authenticate(caller.request)
                checked = monotonic()
            yield ServerSentEvent(id=str(chunk.position), raw_data=to_json(chunk))
        await authenticate(caller.request)
        status = (await caller.app.runs.get(run.id)).status
        yield ServerSentEvent(event="end", raw_data=to_json({"status": status}))
