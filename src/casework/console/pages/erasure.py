"""Previewing an erasure, carrying it out, and showing its receipt."""

import asyncio
import hashlib
from contextlib import suppress

from starlette.responses import Response

from casework.console.pages import memory
from casework.console.visits import Action, Done, Visit, page
from casework.erasure import reach, receipts
from casework.erasure.records import Erased
from casework.errors import Conflict, NotFound, OnHold
from casework.memory.records import Memory

_MOST_LISTED = 25


def _reach(visit: Visit) -> dict[str, bool]:
    return {name: visit.query(name) == "1" for name in ("cascade", "runs")}


async def _preview(visit: Visit) -> Erased:
    if subject := visit.query("subject"):
        return await visit.app.erasures.preview(subject)
    return await visit.app.memory.preview(visit.query("id") or "", **_reach(visit))


def _fingerprint(preview: Erased) -> str:
    everything = sorted(preview.memories.items()), _rest(preview)
    return hashlib.sha256(repr(everything).encode()).hexdigest()


def _rest(preview: Erased) -> tuple[object, ...]:
    others = preview.cases, preview.events, preview.tasks, preview.threads
    return preview.runs, preview.pending, *others


async def _show(visit: Visit) -> Response:
    subject, memory_id = visit.query("subject"), visit.query("id")
    facts = {"subject": subject, "id": memory_id, "reach": _reach(visit)}
    try:
        preview = await _preview(visit)
    except OnHold as hold:
        return visit.show("erase.html", hold=hold, **facts)

    async def content(memory_id: str) -> Memory | None:
        with suppress(NotFound):  # it has expired, and is still stored
            return await memory.read(visit, memory_id, max(preview.memories[memory_id]))
        return None

    listed = list(preview.memories)[:_MOST_LISTED]
    return visit.show(
        "erase.html",
        hold=None,
        preview=preview,
        anything=bool(preview.memories) or any(_rest(preview)),
        fingerprint=_fingerprint(preview),
        contents=dict(zip(listed, await asyncio.gather(*map(content, listed)), strict=True)),
        most=_MOST_LISTED,
        why=reach.WORDS,
        **facts,
    )


async def _erase(visit: Visit) -> Done:
    if visit.about("seen") != _fingerprint(await _preview(visit)):
        raise Conflict("what would be erased has changed since you looked: check it again")
    app, reason = visit.app, visit.typed("reason")
    if subject := visit.query("subject"):
        if cancel := "cancel_live" in visit.form:
            visit.require("operate")
        receipt = await app.erase_subject(subject, cancel_live=cancel, by=visit.name, reason=reason)
    else:
        memory_id = visit.query("id") or ""
        receipt = await app.memory.forget(memory_id, **_reach(visit), by=visit.name, reason=reason)
    return Done(
        "Erased, but for live runs." if receipt.open else "Erased.",
        visit.link("/memory/receipts/", receipt.id),
    )


async def _receipt(visit: Visit) -> Response:
    receipt = await visit.app.erasures.get(visit.id)
    return visit.show(
        "receipt.html", receipt=receipt, most=_MOST_LISTED, gone=receipts.WORDS[receipt.reach]
    )


routes = [
    page("/memory/erase", _show, erase=Action("erase", _erase)),
    page("/memory/receipts/{id}", _receipt),
]
