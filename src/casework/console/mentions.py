"""Turns the ids in a message into names that people know, with links."""

import re
from contextlib import suppress
from typing import NamedTuple

from starlette.requests import Request

from casework.api.app import App
from casework.console import rendering, wording
from casework.errors import CaseworkError

_MENTION = re.compile(r"\b(run|task|case) '?([0-9a-f][0-9a-f-]{15,})'?")
_MOST = 5


class Part(NamedTuple):
    text: str
    address: str | None = None


async def linked(request: Request, app: App, message: str) -> list[Part]:
    first, *rest = _MENTION.split(message, _MOST)
    parts = [Part(first)]
    for kind, thing, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        name, address = await title(app, kind, thing), rendering.link(request, f"/{kind}s/", thing)
        part = Part(thing) if name == thing else Part(f"“{name}”", address)
        parts += [Part(f"{kind} "), part, Part(after)]
    return parts


async def title(app: App, kind: str, thing: str) -> str:
    """Its name if it has one and can be read, or else its id."""
    with suppress(CaseworkError):
        return thing if kind == "memory" else wording.cut(await _name(app, kind, thing), 120)
    return thing


async def _name(app: App, kind: str, thing: str) -> str:
    if kind == "task":
        return (await app.tasks.get(thing)).summary
    if kind == "case":
        case = await app.cases.get(thing)
        return f"{wording.words(case.kind)} {case.keys[0][1] if case.keys else case.id}"
    run = await app.runs.get(thing)
    return run.label or run.key or f"{run.workflow} {run.id}"
