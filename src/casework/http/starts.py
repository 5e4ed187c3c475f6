"""The answer to a request that starts a run."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException

from casework.db import Transaction
from casework.errors import NotFound
from casework.http.callers import Answer, Caller
from casework.inbox.content import read_by_user_code
from casework.journal import rows
from casework.runs import listing
from casework.runs.records import Run
from casework.runs.service import RunHandle
from casework.runs.starting import Started
from casework.session import Scope


@dataclass(frozen=True)
class StartedRun(Run):
    """`created` is false, and the status 200, if the run's `key` had already been used."""

    created: bool


FOUND: dict[int | str, dict[str, Any]] = {
    200: {"model": StartedRun, "description": "The run that had been started before"}
}


async def started(call: Caller, starting: Awaitable[RunHandle[Any]]) -> Answer[StartedRun]:
    def read(tx: Transaction, scope: Scope, start: Started | RunHandle[Any]) -> Answer[StartedRun]:
        try:
            if call.saving and not start.created:  # or an erasure could miss the response
                rows.lock(tx, scope.tenant, start.id)
            run = StartedRun(**vars(listing.get(tx, scope, start.id)), created=start.created)
        except NotFound:
            raise HTTPException(410, f"this key's run, {start.id}, has been pruned") from None
        return Answer(run, 201 if start.created else 200, ("run", run.id))

    with read_by_user_code("the input"):
        return await call.reread(starting, read)
