"""`casework memory`."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Annotated, Any

import typer

from casework.cli import erasure, group, options
from casework.cli.commands import Invocation, command
from casework.cli.erasure import Erasing, Subject, with_consent
from casework.cli.output import Output, inline, note, shown
from casework.erasure.memories import Memories
from casework.erasure.records import Erased
from casework.memory.records import Derivation, Memory
from casework.memory.words import DEFAULT_LANGUAGE, Language

commands = group("memory")

MemoryId = Annotated[str, typer.Argument(metavar="ID", help="The memory's id.")]

_LEVELS = "public, internal, confidential or secret."


def _name(summary: str, *flags: str, metavar: str = "NAME") -> Any:
    return typer.Option(*flags, metavar=metavar, help=summary)


@command(commands, creates=True)
async def remember(
    cli: Invocation,
    subject: Annotated[str, _name("Whom or what it is about.")],
    purpose: Annotated[str, _name("What it is kept for.")],
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="The content, as plain text.")
    ] = None,
    content: Annotated[Any, options.json_value("The content, in place of TEXT.")] = None,
    id: Annotated[
        str | None, _name("If it exists, this writes its next version.", "--id", metavar="ID")
    ] = None,
    trust: Annotated[str, _name("trusted or untrusted.", metavar="LEVEL")] = "untrusted",
    sensitivity: Annotated[str, _name(_LEVELS, metavar="LEVEL")] = "internal",
    derived_from: Annotated[
        list[str] | None, _name("A source, at its current version. Repeat for more.", metavar="ID")
    ] = None,
    provenance: Annotated[Any, options.json_value("Where it came from.")] = None,
    expires_at: Annotated[Any, options.when("An end that nothing moves.")] = None,
    keep_for: Annotated[float | None, options.duration("A window that touching extends.")] = None,
    by: Annotated[str | None, _name("Who wrote it.")] = None,
) -> None:
    """Write a memory and print its id."""
    if (text is None) == (content is None):
        raise typer.BadParameter("give the content once, as TEXT or as --content")
    memory = await cli.app.memory.remember(
        content if text is None else text,
        subject=subject,
        purpose=purpose,
        id=id,
        trust=trust,
        sensitivity=sensitivity,
        derived_from=[await cli.app.memory.get(source) for source in derived_from or ()],
        provenance=provenance,
        expires_at=expires_at,
        keep_for=keep_for,
        by=by,
    )
    cli.out.answer(memory.id, memory)


@command(commands)
async def recall(
    cli: Invocation,
    subject: Subject,
    query: Annotated[str | None, _name("Only those that share a word.", metavar="TEXT")] = None,
    purpose: Annotated[str | None, _name("Only those kept for this purpose.")] = None,
    max_sensitivity: Annotated[str, _name(_LEVELS, metavar="LEVEL")] = "secret",
    limit: Annotated[int, _name("How many, up to 1000.", metavar="N")] = 10,
    language: Annotated[str, _name("Whose word endings the query ignores.")] = DEFAULT_LANGUAGE,
) -> None:
    """List a subject's current memories.

    Trusted ones come first, then the newest or the most relevant. A pipe gets the id, version,
    purpose, trust, sensitivity, time of writing and content.
    """
    found = await Memories(cli.app._session, None, Language(language)).recall(
        subject, purpose=purpose, query=query, max_sensitivity=max_sensitivity, limit=limit
    )
    cli.out.items(
        found,
        {
            "id": lambda memory: memory.id,
            "v": lambda memory: memory.version,
            "purpose": lambda memory: memory.purpose,
            "trust": lambda memory: memory.trust,
            "sensitivity": lambda memory: memory.sensitivity,
            "written": lambda memory: memory.created_at,
            "content": _content,
        },
        empty="No memories.",
    )


@command(commands)
async def show(
    cli: Invocation,
    id: MemoryId,
    version: Annotated[int | None, _name("An earlier version.", metavar="N")] = None,
) -> None:
    """Show a memory, and the runs that wrote or read it."""
    memory = await cli.app.memory.get(id, version=version)
    readers = await cli.app.memory.readers(id)
    if cli.out.as_json:
        cli.out.json({**vars(memory), "readers": readers})
        return
    sources = [_label(source, number) for source, number in memory.derived_from]
    cli.out.facts(
        {
            "id": memory.id,
            "version": memory.version,
            "subject": memory.subject,
            "purpose": memory.purpose,
            "trust": memory.trust,
            "sensitivity": memory.sensitivity,
            "written": memory.created_at,
            "by": memory.by,
            "superseded": memory.superseded_at,
            "expires": memory.expires_at,
            "kept for": memory.keep_for,
            "derived from": ", ".join(sources) or None,
            "provenance": None if memory.provenance is None else inline(memory.provenance),
            "runs": ", ".join(readers) or None,
            "content": _content(memory),
        }
    )


@command(commands)
async def lineage(cli: Invocation, id: MemoryId) -> None:
    """Draw a memory's sources, and all that was derived from it.

    A pipe gets a line for each link: the source's id, version, and kept or erased, and then the
    same for the derived memory.
    """
    links = await cli.app.memory.lineage(id)
    if cli.out.as_json:
        cli.out.json({"items": links})
    elif cli.out.for_people:
        _draw_lineage(cli.out, id, links)
    else:
        state = {False: "kept", True: "erased"}
        for link in links:
            source = (link.source_id, link.source_version, state[link.source_erased])
            cli.out.table([(*source, link.id, link.version, state[link.erased])])


@command(commands)
@with_consent
def forget(
    cli: Invocation,
    id: MemoryId,
    cascade: Annotated[
        bool, typer.Option("--cascade", help="Also all that was derived from it.")
    ] = False,
    runs: Annotated[
        bool, typer.Option("--runs", help="Also the payloads of the runs that wrote or read it.")
    ] = False,
) -> Erasing:
    """Erase every version of a memory.

    It shows what will go, and asks first. The id can never be used again.
    """
    memory = cli.app.memory

    async def preview() -> Erased:
        planned = await memory.preview(id, cascade=cascade, runs=runs)
        if planned.count and not cascade and (derived := await memory.derivatives(id)):
            note(f"Memories derived from it stay, such as {derived[0].id}: --cascade erases them.")
        if planned.count and not runs and (readers := await memory.readers(id)):
            note(
                f"Runs that used it may keep a copy, such as {readers[0]}: --runs erases their"
                " payloads. A live run that needs it stops for good."
            )
        return planned

    return Erasing(preview, partial(memory.forget, id, cascade=cascade, runs=runs))


erasure.add_hold_commands(commands, "memory", attrgetter("memory"))


def _content(memory: Memory) -> str:
    return memory.content if isinstance(memory.content, str) else inline(memory.content)


#: For each id, the ids that hang from it, and the line for each.
Branches = dict[str, list[tuple[str, str]]]

# A tree goes on at the margin below this depth, or a chain's drawing would grow with its square.
_DEEPEST = 8


def _label(id: str, number: int, erased: bool = False) -> str:
    return f"{id} v{number}{' (erased)' if erased else ''}".lstrip()


def _draw_lineage(out: Output, root: str, links: list[Derivation]) -> None:
    up: Branches = defaultdict(list)
    down: Branches = defaultdict(list)
    for link in links:
        source = (link.source_version, link.source_erased)
        derived = (link.version, link.erased)
        into = f"{_label(link.source_id, *source)}, into {_label('', *derived)}"
        up[link.id].append((link.source_id, into))
        out_of = f"{_label(link.id, *derived)}, from {_label('', *source)}"
        down[link.source_id].append((link.id, out_of))
    for heading, branches in (("Its sources", up), ("Derived from it", down)):
        out.text(f"{heading}:" if root in branches else f"{heading}: none", "bold")
        for line in _tree(root, branches) if root in branches else ():
            print(shown(line))  # not through rich, which would take minutes over a long chain


def _tree(root: str, branches: Branches) -> Iterator[str]:
    """A line for each link. An id's own branches are drawn once, however often it is reached."""
    drawn, postponed = {root}, deque([root])
    waiting: set[str] = set()

    def below(id: str, margin: str) -> list[tuple[str, str, str, bool]]:
        return [(*each, margin, not at) for at, each in enumerate(reversed(branches[id]))]

    while postponed:
        waiting.discard(top := postponed.popleft())
        yield top if top == root else f"{top}, continued"
        stack = below(top, "")
        while stack:
            id, line, margin, last = stack.pop()
            inner = margin + ("   " if last else "│  ")
            again = id in drawn
            if id in branches and not again:
                drawn.add(id)
                if len(inner) < 3 * _DEEPEST:
                    stack += below(id, inner)
                else:
                    postponed.append(id)
                    waiting.add(id)
            pointer = " (see below)" if id in waiting else " (see above)" if again else ""
            yield f"{margin}{'└─' if last else '├─'} {line}{pointer}"
