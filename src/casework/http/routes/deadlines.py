"""The deadlines of cases."""

from casework.cases.deadlines.records import Deadline
from casework.http.answers import Changed
from casework.http.bodies import After, Body, Limit, When
from casework.http.callers import Authenticated
from casework.http.routing import OPERATE, READ, Routes
from casework.paging import Page

routes = Routes("deadlines", "case")


class NewDeadline(Body):
    name: str
    due: When
    warn_at: When | None = None


class End(Body):
    """It has no members. An `at` is refused, since backdating could hide a miss."""


class Account(Body):
    note: str | None = None


_NOW, _NO_NOTE = End(), Account()


@routes.post("/cases/{id}/deadlines", OPERATE, status=201)
async def add(caller: Authenticated, id: str, body: NewDeadline) -> Deadline:
    """The first registration of a name stands, and is returned."""
    return await caller.app.deadlines.add(id, **vars(body))


@routes.get("/cases/{id}/deadlines", READ)
async def list_(
    caller: Authenticated, id: str, limit: Limit = 1000, after: After = None
) -> Page[Deadline]:
    return await caller.app.deadlines.list(id, limit=limit, after=after)


@routes.get("/cases/{id}/deadlines/{name}", READ)
async def get(caller: Authenticated, id: str, name: str) -> Deadline:
    return await caller.app.deadlines.get(id, name)


@routes.post("/cases/{id}/deadlines/{name}/meet", OPERATE)
async def meet(caller: Authenticated, id: str, name: str, body: End = _NOW) -> Deadline:
    """Gives the deadline as met, or as breached if this comes after its due instant."""
    return await caller.app.deadlines.meet(id, name)


@routes.post("/cases/{id}/deadlines/{name}/cancel", OPERATE)
async def cancel(caller: Authenticated, id: str, name: str, body: End = _NOW) -> Deadline:
    return await caller.app.deadlines.cancel(id, name)


@routes.post("/cases/{id}/deadlines/{name}/acknowledge", OPERATE)
async def acknowledge(
    caller: Authenticated, id: str, name: str, body: Account = _NO_NOTE
) -> Changed:
    """Accounts for a breach. The first account stands."""
    accounting = caller.app.deadlines.acknowledge(id, name, by=caller.by, note=body.note)
    return await caller.shaped(accounting, Changed)


@routes.get("/deadlines/due", READ)
async def due(caller: Authenticated, limit: Limit = 100, after: After = None) -> Page[Deadline]:
    """Outstanding deadlines whose warning or due instant has come."""
    return await caller.app.deadlines.due(limit=limit, after=after)


@routes.get("/deadlines/breached", READ)
async def breached(
    caller: Authenticated, limit: Limit = 100, after: After = None
) -> Page[Deadline]:
    """Breaches that nobody has acknowledged."""
    return await caller.app.deadlines.breached(limit=limit, after=after)
