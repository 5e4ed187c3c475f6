"""Cases, their state and their attachments."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import Strict
from starlette.responses import Response

from casework.cases import store
from casework.cases.records import Case, CaseStatus, Census, LoggedEvent, Opening
from casework.db import Transaction
from casework.errors import Invalid, NotFound
from casework.http.answers import Changed, Items
from casework.http.bodies import After, Body, Keys, Limit
from casework.http.callers import Answer, Authenticated
from casework.http.problems import HEADERS
from casework.http.routing import OPERATE, READ, START, Routes
from casework.paging import Page
from casework.session import Scope

routes = Routes("cases", "case")

_BYTES = "application/octet-stream"
_BINARY = {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}


class NewCase(Body):
    kind: str
    keys: Keys | None = None
    subject: str | None = None


class NewState(Body):
    state: Any
    version: int


class NewStatus(Body):
    status: Annotated[CaseStatus, Strict(False)]


@dataclass(frozen=True)
class Version:
    version: int


@dataclass(frozen=True)
class Attached:
    digest: str


@routes.post(
    "/cases",
    START,
    status=201,
    responses={200: {"model": Opening, "description": "The case that had one of the keys"}},
)
async def open_(caller: Authenticated, body: NewCase) -> Answer[Opening]:
    """The case of the first key that has one, or else a new case that holds all the keys.

    Of a case that was there already, `state`, `keys` and `runs` are empty without the scope read.
    """

    def read(tx: Transaction, scope: Scope, opening: Opening) -> Answer[Opening]:
        case, opened = opening.case, opening.opened
        if not opened and READ not in caller.token.scopes:  # or a guessed key would read any case
            case = replace(case, state=None, keys=(), runs=())
        elif not opened and caller.saving:  # so that an erasure waits for this commit
            store.lock(tx, scope.tenant, case.id)
            case = store.get(tx, scope.tenant, case.id)
        return Answer(Opening(case, opened), 201 if opened else 200, ("case", case.id))

    return await caller.reread(caller.app.cases.open(**vars(body)), read)


@routes.get("/cases", READ)
async def list_(
    caller: Authenticated,
    status: CaseStatus | None = None,
    order: Literal["newest", "id"] = "newest",
    limit: Limit = 100,
    after: After = None,
) -> Page[Case]:
    return await caller.app.cases.list(status=status, order=order, limit=limit, after=after)


@routes.get("/cases/find", READ)
async def find(
    caller: Authenticated, key: Annotated[list[str], Query(description="Such as invoice=INV-7.")]
) -> Case:
    """The case of the first key that has one. It is never a closed case."""
    if not all("=" in each for each in key):
        raise Invalid("a key must be NAMESPACE=VALUE, such as invoice=INV-7")
    if case := await caller.app.cases.find([each.partition("=")[::2] for each in key]):
        return case
    raise NotFound("no case has any of these keys", what="case")


@routes.get("/cases/census", READ)
async def census(caller: Authenticated) -> Census:
    return await caller.app.cases.census()


@routes.get("/cases/{id}", READ)
async def get(caller: Authenticated, id: str) -> Case:
    return await caller.app.cases.get(id)


@routes.get("/cases/{id}/history", READ)
async def history(
    caller: Authenticated, id: str, limit: Limit = 1000, after: After = None
) -> Page[LoggedEvent]:
    """The events that an imported log gave the case."""
    return await caller.app.cases.history(id, limit=limit, after=after)


@routes.put("/cases/{id}/state", OPERATE)
async def put_state(caller: Authenticated, id: str, body: NewState) -> Version:
    """Replaces the state if `version` is still the current one."""
    return Version(await caller.app.cases.put_state(id, body.state, version=body.version))


@routes.post("/cases/{id}/status", OPERATE)
async def set_status(caller: Authenticated, id: str, body: NewStatus) -> Case:
    return await caller.app.cases.set_status(id, body.status)


@routes.post("/cases/{id}/close", OPERATE)
async def close(caller: Authenticated, id: str) -> Case:
    return await caller.app.cases.close(id)


@routes.put("/cases/{id}/runs/{run_id}", OPERATE)
async def attach_run(caller: Authenticated, id: str, run_id: str) -> Changed:
    return Changed(await caller.app.cases.attach_run(id, run_id))


@routes.delete("/cases/{id}/runs/{run_id}", OPERATE)
async def detach_run(caller: Authenticated, id: str, run_id: str) -> Changed:
    return Changed(await caller.app.cases.detach_run(id, run_id))


@routes.post(
    "/cases/{id}/attachments",
    START,
    status=201,
    opaque_body=True,
    described={"requestBody": {"required": True, **_BINARY}},
)
async def attach(caller: Authenticated, id: str) -> Attached:
    """Stores the body under its SHA-256."""
    return await caller.shaped(caller.app.cases.attach(id, await caller.request.body()), Attached)


@routes.get("/cases/{id}/attachments", READ)
async def attachments(caller: Authenticated, id: str) -> Items[str]:
    return Items(await caller.app.cases.attachments(id))


@routes.get(
    "/cases/{id}/attachments/{digest}", READ, response_class=Response, responses={200: _BINARY}
)
async def attachment(caller: Authenticated, id: str, digest: str) -> Response:
    headers = {**HEADERS, "Content-Disposition": "attachment"}
    return Response(await caller.app.cases.attachment(id, digest), 200, headers, _BYTES)
