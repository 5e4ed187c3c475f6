"""Writing and recalling memories."""

from typing import Annotated, Any

from pydantic import Field, Strict

from casework.access.memories import cap, is_withheld
from casework.access.records import TokenScope
from casework.http.answers import Count, Items
from casework.http.bodies import Body, Limit, Seconds, Some, When
from casework.http.callers import Authenticated
from casework.http.routing import READ, START, Routes
from casework.memory.records import Derivation, Memory, Sensitivity, Trust

routes = Routes("memory", "memory")


class MemorySource(Body):
    id: str
    version: int
    digest: str


class NewMemory(Body):
    content: Any
    subject: str
    purpose: str
    id: str | None = None
    trust: Annotated[Trust, Strict(False)] = Trust.UNTRUSTED
    sensitivity: Annotated[Sensitivity, Strict(False)] = Sensitivity.INTERNAL
    derived_from: Some[MemorySource] = Field(default_factory=list)
    provenance: Any = None
    expires_at: When | None = None
    keep_for: Seconds | None = None


class Ids(Body):
    ids: Some[str]


@routes.post("/memories", START, status=201)
async def remember(caller: Authenticated, body: NewMemory) -> Memory:
    """Writes a new memory, or the next version of `id`."""
    sources = [(each.id, each.version, each.digest) for each in body.derived_from]
    # Erasing a source must erase the request's digest too, which could confirm a guess at it.
    caller.quotes = [("memory", each.id) for each in body.derived_from]
    options: dict[str, Any] = vars(body) | {"derived_from": sources, "by": caller.by}
    return await caller.app.memory.remember(**options)


@routes.post("/memories/touch", START)
async def touch(caller: Authenticated, body: Ids) -> Count:
    """Starts these memories' windows anew, and counts those that now end later."""
    return await caller.shaped(caller.app.memory.touch(body.ids), Count)


@routes.get("/memories/{id}", READ)
async def get(caller: Authenticated, id: str, version: int | None = None) -> Memory:
    """One that is `secret` needs the scope `secret` too."""
    memory = await caller.app.memory.get(id, version=version)
    if await is_withheld(caller.token, caller.app.memory, memory):
        caller.require(TokenScope.SECRET)
    return memory


@routes.get("/memories/{id}/derivatives", READ)
async def derivatives(caller: Authenticated, id: str) -> Items[Memory]:
    """Those that are `secret` are left out, unless the token has the scope `secret`."""
    token, memories = caller.token, caller.app.memory
    found = await memories.derivatives(id)
    return Items([each for each in found if not await is_withheld(token, memories, each)])


@routes.get("/memories/{id}/lineage", READ)
async def lineage(caller: Authenticated, id: str) -> Items[Derivation]:
    return Items(await caller.app.memory.lineage(id))


@routes.get("/memories/{id}/readers", READ)
async def readers(caller: Authenticated, id: str) -> Items[str]:
    """The runs that wrote or read any version."""
    return Items(await caller.app.memory.readers(id))


@routes.get("/subjects/{subject}/memories", READ)
async def recall(
    caller: Authenticated,
    subject: str,
    purpose: str | None = None,
    query: str | None = None,
    by_meaning: bool = False,
    max_sensitivity: Sensitivity = Sensitivity.SECRET,
    limit: Limit = 10,
) -> Items[Memory]:
    """A subject's current memories: trusted first, then the newest or the most relevant.

    Those that are `secret` are left out, unless the token has the scope `secret`.
    """
    found = await caller.app.memory.recall(
        subject,
        purpose=purpose,
        query=query,
        by_meaning=by_meaning,
        max_sensitivity=cap(caller.token, max_sensitivity),
        limit=limit,
    )
    return Items(found)


@routes.get("/subjects/{subject}/memory-ids", READ)
async def ids(caller: Authenticated, subject: str) -> Items[str]:
    """All of them, under every purpose."""
    return Items(await caller.app.memory.ids(subject))
