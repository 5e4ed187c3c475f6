"""Starting runs and looking at them."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Annotated, Any, Literal

from fastapi import Depends, Header, Query
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.exceptions import HTTPException

from casework.codec.values import to_json
from casework.errors import (
    CaseworkError,
    NeedsRepair,
    NotFound,
    RunCancelled,
    RunFailed,
    TimedOut,
)
from casework.http import starts
from casework.http.answers import Items
from casework.http.bodies import After, Body, GivenLimits, Limit, limits_of
from casework.http.callers import Answer, Calling, authenticate
from casework.http.routing import OPERATE, READ, START, Routes
from casework.http.starts import StartedRun
from casework.paging import Page
from casework.runs.limits import Limits
from casework.runs.records import Call, Grant, Grounds, Intervention, Link, Run, VersionInUse

routes = Routes("runs", "run")

_RECHECK_SECONDS = 1.0


class Start(Body):
    workflow: str
    input: Any = None
    key: str | None = None
    label: str | None = None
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


@routes.post("/runs", START, status=201, responses=starts.FOUND)
async def start(call: Calling, body: Start) -> Answer[StartedRun]:
    """Starts a workflow or a graph. `revision` and `preset` are for a graph.

    `replace` cancels another run, so it also needs the scope operate.
    """
    if body.replace:
        call.require(OPERATE)
    options: dict[str, Any] = vars(body) | {"by": call.by, "limits": limits_of(body.limits)}
    name, given = options.pop("workflow"), options.pop("input")
    if body.revision is not None or body.preset is not None:
        return await starts.started(call, call.app.graphs.start(name, given, **options))
    del options["revision"], options["preset"]
    return await starts.started(call, call.app.start(name, given, **options))


@routes.get("/runs", READ)
async def list_(
    call: Calling,
    status: Annotated[
        str | None, Query(description="Also active, needs_attention or stalled.")
    ] = None,
    workflow: str | None = None,
    case: str | None = None,
    parent: str | None = None,
    ancestor: str | None = None,
    search: str | None = None,
    order: Literal["newest", "updated"] = "newest",
    limit: Limit = 100,
    after: After = None,
) -> Page[Run]:
    return await call.app.runs.list(
        status=status,
        workflow=workflow,
        case=case,
        parent=parent,
        ancestor=ancestor,
        search=search,
        order=order,
        limit=limit,
        after=after,
    )


@routes.get("/runs/find", READ)
async def find(call: Calling, key: str | None = None, exclusive: str | None = None) -> Run:
    """The newest run with this key, or with this exclusive name."""
    if run := await call.app.runs.find(key=key, exclusive=exclusive):
        return run
    raise NotFound("there is no such run", what="run", id=key or exclusive)


@routes.get("/runs/linked", READ)
async def linked(call: Calling, external_id: str) -> Link:
    """The attempt that an outside system's id belongs to."""
    if link := await call.app.runs.linked(external_id):
        return link
    raise NotFound("no attempt is linked to this id", what="link", id=external_id)


@routes.get("/runs/versions", READ)
async def versions(call: Calling) -> Items[VersionInUse]:
    """The workflows and versions that live runs still need."""
    return Items(await call.app.runs.versions())


@routes.get("/runs/{id}", READ)
async def get(
    call: Calling,
    id: str,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for its end.")] = 0,
) -> RunWithResult:
    runs, result = call.app.runs, None
    unfinished = (TimedOut, RunFailed, RunCancelled, NeedsRepair, NotFound)
    if wait:
        with suppress(*unfinished):
            await runs.result(id, timeout=wait)
    if (run := await runs.get(id)).status == "completed":
        with suppress(*unfinished):  # it may have been erased, or have a successor
            result = await runs.result(id, timeout=0)
    return RunWithResult(**vars(run), result=result)


@routes.get("/runs/{id}/input", READ)
async def input_(call: Calling, id: str) -> Input:
    """What the run was started with."""
    return Input(await call.app.runs.input(id))


@routes.get("/runs/{id}/history", READ)
async def history(call: Calling, id: str) -> Items[Call]:
    return Items(await call.app.runs.history(id))


@routes.get("/runs/{id}/interventions", READ)
async def interventions(call: Calling, id: str) -> Items[Intervention]:
    return Items(await call.app.runs.interventions(id))


@routes.get("/runs/{id}/decisions", READ)
async def decisions(call: Calling, id: str) -> Items[Grounds]:
    return Items(await call.app.runs.decisions(id))


@routes.get("/runs/{id}/limits", READ)
async def limits(call: Calling, id: str) -> Limits:
    return await call.app.runs.limits(id)


@routes.get("/runs/{id}/grants", READ)
async def grants(call: Calling, id: str) -> Items[Grant]:
    return Items(await call.app.runs.grants(id))


@routes.get("/runs/{id}/verify", READ)
async def verify(call: Calling, id: str) -> Verified:
    """Checks the journal, and gives its head hash."""
    return Verified(await call.app.runs.verify(id))


async def _existing(call: Calling, id: str) -> Run:
    """Before the stream begins, while a refusal can still have its status."""
    return await call.app.runs.get(id)


@routes.get("/runs/{id}/stream", READ, response_class=EventSourceResponse)
async def stream(
    call: Calling,
    run: Annotated[Run, Depends(_existing)],
    after: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**53)] = None,
) -> AsyncIterator[ServerSentEvent]:
    """What the run's calls emit, as server-sent events. An event `end` follows the last.

    A stream that stops without it was cut off: ask again with Last-Event-ID.
    """
    position, checked = after if last_event_id is None else last_event_id, monotonic()
    with suppress(CaseworkError, HTTPException):  # asking again gives it its status
        async for chunk in call.app.runs.stream(run.id, after=position):
            if monotonic() - checked >= _RECHECK_SECONDS:  # the token may have been revoked
                await authenticate(call.request)
                checked = monotonic()
            yield ServerSentEvent(id=str(chunk.position), raw_data=to_json(chunk))
        await authenticate(call.request)
        status = (await call.app.runs.get(run.id)).status
        yield ServerSentEvent(event="end", raw_data=to_json({"status": status}))
