"""The feed of changes, and its checkpoints."""

from typing import Annotated

from fastapi import Query

from casework.feed.records import Changes, Checkpoint
from casework.http.bodies import Body, Limit
from casework.http.callers import Authenticated
from casework.http.routing import OPERATE, READ, Routes

routes = Routes("feed")


class Position(Body):
    position: int
    version: int


@routes.get("/feed", READ)
async def read(
    caller: Authenticated,
    after: Annotated[int, Query(ge=0, description="The `cursor` of the answer before.")] = 0,
    kind: Annotated[list[str] | None, Query(description="Such as run.failed.")] = None,
    limit: Limit = 100,
) -> Changes:
    """The tenant's changes in one order, as ids and no content."""
    return await caller.app.feed.read(after=after, kinds=kind or (), limit=limit)


@routes.get("/feed/checkpoints/{name}", READ)
async def checkpoint(caller: Authenticated, name: str) -> Checkpoint:
    return await caller.app.feed.checkpoint(name)


@routes.put("/feed/checkpoints/{name}", OPERATE)
async def save(caller: Authenticated, name: str, body: Position) -> Checkpoint:
    """Moves a checkpoint forward, if `version` is still the current one."""
    return await caller.app.feed.save(name, body.position, version=body.version)
