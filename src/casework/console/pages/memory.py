"""A subject's memories, and one memory with its lineage.

Subjects and ids are in the query, since they may be any text, `..` too.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from starlette.responses import Response

from casework.access.memories import cap, is_withheld
from casework.console import outlines, pictures
from casework.console.forms import whole_number
from casework.console.pages import holds
from casework.console.pictures import Arrow, Box, Picture
from casework.console.visits import Visit, page
from casework.console.wording import tone
from casework.errors import NotFound
from casework.memory.records import Memory, Sensitivity
from casework.memory.rows import Version

_MOST_MEMORIES = 100
_RECENT = 10


async def _shown(visit: Visit, memory: Memory) -> Memory:
    """One that is withheld is still there to be held or erased, without its content."""
    if not await is_withheld(visit.token, visit.app.memory, memory):
        return memory
    notice = "(Your login needs the secret scope to read this.)"
    return replace(memory, content=notice, provenance=None, digest="")


async def read(visit: Visit, memory_id: str, version: int | None = None) -> Memory:
    return await _shown(visit, await visit.app.memory.get(memory_id, version=version))


async def _recall(visit: Visit, subject: str, query: str | None) -> list[Memory]:
    # That a memory matches would tell of its words.
    most = cap(visit.token) if query else Sensitivity.SECRET
    found = await visit.app.memory.recall(
        subject, query=query, max_sensitivity=most, limit=_MOST_MEMORIES + 1
    )
    return [await _shown(visit, each) for each in found]


async def _subject(visit: Visit) -> Response:
    app, subject = visit.app, visit.query("subject")
    if subject is None:
        receipts = await app.erasures.list(limit=_RECENT, after=visit.query("after"))
        return visit.show("memory_start.html", receipts=receipts)
    query = visit.query("query")
    memories = await _recall(visit, subject, query)
    if not memories and subject != subject.strip():  # pasting often adds spaces
        subject = subject.strip()
        memories = await _recall(visit, subject, query)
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
    current = await read(visit, memory_id)
    memory = current if number is None else await read(visit, memory_id, number)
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
            memory = at_hand.get(key) or await read(visit, *key)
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
