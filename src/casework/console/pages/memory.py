"""A subject's memories, and one memory with its lineage.

Subjects and ids are in the query, since they may be any text, `..` too.
"""

import asyncio
from collections.abc import Iterable

from starlette.responses import Response

from casework.console import outlines, pictures
from casework.console.forms import whole_number
from casework.console.pages import holds
from casework.console.pictures import Arrow, Box, Picture
from casework.console.visits import Visit, page
from casework.console.wording import tone
from casework.errors import NotFound
from casework.memory.records import Memory
from casework.memory.rows import Version

_MOST_MEMORIES = 100
_RECENT = 10


async def _subject(visit: Visit) -> Response:
    app, subject = visit.app, visit.query("subject")
    if subject is None:
        receipts = await app.erasures.list(limit=_RECENT, after=visit.query("after"))
        return visit.show("memory_start.html", receipts=receipts)
    query = visit.query("query")
    memories = await app.memory.recall(subject, query=query, limit=_MOST_MEMORIES + 1)
    if not memories and subject != subject.strip():  # pasting often adds spaces
        subject = subject.strip()
        memories = await app.memory.recall(subject, query=query, limit=_MOST_MEMORIES + 1)
    links = [(source, (each.id, each.version)) for each in memories for source in each.derived_from]
    return visit.show(
        "subject.html",
        subject=subject,
        query=query,
        memories=memories[:_MOST_MEMORIES],
        abridged=len(memories) > _MOST_MEMORIES,
        links=len(links),
        picture=await _lineage(visit, links, memories),
    )


async def _memory(visit: Visit) -> Response:
    memories, memory_id = visit.app.memory, visit.query("id") or ""
    number = whole_number(visit.query("version"), "the version")
    current = await memories.get(memory_id)
    memory = current if number is None else await memories.get(memory_id, version=number)
    links = [
        ((link.source_id, link.source_version), (link.id, link.version))
        for link in await memories.lineage(memory_id)
    ]
    return visit.show(
        "memory.html",
        memory=memory,
        hold=await holds.on(visit, "memory", memory_id),
        versions=current.version,
        links=len(links),
        picture=await _lineage(visit, links, [current, memory], marked=memory_id),
        readers=await memories.readers(memory_id),
    )


async def _lineage(
    visit: Visit, links: list[tuple[Version, Version]], known: Iterable[Memory], marked: str = ""
) -> Picture | None:
    versions = list(dict.fromkeys(end for link in links for end in link))
    if len(versions) > pictures.MOST_BOXES:
        return None
    at_hand = {(memory.id, memory.version): memory for memory in known}

    async def box(key: Version) -> Box:
        try:
            memory = at_hand.get(key) or await visit.app.memory.get(key[0], version=key[1])
        except NotFound:
            return Box(key, "Erased or expired", f"version {key[1]} of {key[0]}", faint=True)
        age = "superseded" if memory.superseded_at else memory.trust
        return Box(
            key,
            outlines.gist(memory.content),
            f"{memory.purpose} · v{memory.version} · {age}",
            tone(age),
            visit.link("/memory/item", id=memory.id, version=memory.version),
            marked=memory.id == marked,
        )

    boxes = await asyncio.gather(*map(box, versions))
    return pictures.draw(boxes, [Arrow(source, derived) for source, derived in links])


routes = [page("/memory", _subject), page("/memory/item", _memory, **holds.ACTIONS)]
