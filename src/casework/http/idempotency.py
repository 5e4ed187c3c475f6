"""The Idempotency-Key header."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from operator import itemgetter
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from casework.clock import SECOND
from casework.db import Transaction
from casework.http.answers import Presenter
from casework.http.callers import Answer, Caller
from casework.http.problems import problem
from casework.inbox import content, store
from casework.inbox.content import Malformed
from casework.inbox.once import Progress, once
from casework.inbox.records import ClaimState
from casework.inbox.replies import Saved
from casework.inbox.store import Attempt, Key
from casework.session import AppSession

_KEEP_FOR = 24 * 3600 * SECOND
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')

PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, a repeat with this key gets the first answer and does nothing.",
    "schema": {"type": "string", "pattern": "^[ -~]{1,255}$"},
}


def _scope_of(actor: str) -> str:
    """By person and not by token, so that a retry is known after the token was replaced."""
    return f"casework:key:{actor}"


def key_of(request: Request) -> str | None:
    given = request.headers.getlist("idempotency-key")
    if not given:
        return None
    key = given[0].strip(" \t")
    if quoted := _QUOTED.fullmatch(key):
        key = re.sub(r"\\(.)", r"\1", quoted[1])
    if len(set(given)) > 1 or not re.fullmatch("[ -~]{1,255}", key):
        raise Malformed("give one Idempotency-Key of 1 to 255 printable ASCII characters")
    return key


async def _digest(request: Request, *, opaque: bool) -> str:
    """Covers the route and not the URL, so that servers under other prefixes agree."""
    body = await request.body()
    meaning = hashlib.sha256(body).hexdigest()
    if not opaque:
        with suppress(Malformed):  # an event's data need not be JSON
            meaning = "json " + content.digest(content.parse(body or "{}", "the body"), "the body")
    parts = {
        "method": request.method,
        "path": [request.scope["route"].path, request.path_params],
        "query": sorted(request.query_params.multi_items(), key=itemgetter(0)),
        "event": sorted(each for each in request.headers.items() if each[0].startswith("ce-")),
        "body": meaning,
    }
    # With ASCII names and no numbers, this is the RFC 8785 form, and far quicker to make.
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


async def answer(
    caller: Caller, key: str, route: Callable[[], Awaitable[Any]], presenter: Presenter
) -> Response:
    session, returned, answered = caller.app._session, list[Any](), False
    attempt = Attempt(
        Key(caller.token.tenant, _scope_of(caller.by), key),
        await _digest(caller.request, opaque=presenter.opaque_body),
        session.clock() + _KEEP_FOR,
    )

    def progress(value: Any) -> Progress:
        return Progress(presenter.saved(value).dump(), presenter.quotes(caller, value))

    def reading(tx: Transaction, result: Any) -> Progress:
        nonlocal answered
        answered = presenter.is_answer(value := caller.in_commit(tx, result))
        return progress(value) if answered else Progress(None, caller.quotes)

    async def work(keyed: AppSession) -> Progress | None:
        caller.app, caller.saving = caller.app._within(keyed.unit_of_work), True
        returned.append(value := await route())
        final = value.final if isinstance(value, Answer) else True
        return progress(value) if final and not answered else None

    app, in_commit = caller.app, caller.in_commit
    state, entry = await once(session, attempt, work, reading)
    caller.app, caller.in_commit = app, in_commit  # both now refer back to the caller
    if state is ClaimState.CONFLICT:
        return problem(422, "this Idempotency-Key was used for another request", error="Conflict")
    if state is ClaimState.IN_FLIGHT:
        detail = "the first request with this Idempotency-Key is still being handled"
        return problem(409, detail, {"Retry-After": "1"})
    if entry is None or entry.response is None:
        if state is ClaimState.FRESH:
            return presenter.respond(presenter.saved(returned[0]))
        detail = "the request with this Idempotency-Key was done, and its response has been erased"
        return problem(410, detail, error="Forgotten")
    with store.failing_closed():
        saved = Saved.load(entry.response, entry.name)
    return presenter.respond(
        saved, {} if state is ClaimState.FRESH else {"Idempotent-Replayed": "true"}
    )
