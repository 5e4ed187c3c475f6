"""`app.memory` and `ctx.memory`: writing and reading. `erasure.memories` adds the rest."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

from casework import codec
from casework.clock import Duration, check_when, from_duration
from casework.db import Transaction
from casework.errors import Invalid
from casework.memory import indexing, lineage, recall, references, rows, words, writing
from casework.memory.embedding import Embedder
from casework.memory.recall import Search
from casework.memory.records import Derivation, Memory, Sensitivity, Trust
from casework.memory.references import MEMORIES
from casework.memory.similarity import Comparison
from casework.memory.words import Language
from casework.names import (
    MAX_NAMES,
    MAX_NOTE_BYTES,
    check_choice,
    check_count,
    check_name,
    check_names,
    check_optional_name,
)
from casework.paging import check_limit
from casework.session import AppSession, Operation, Scope, Session

T = TypeVar("T")
Found = TypeVar("Found", Memory, list[Memory])
Source = Memory | tuple[str, int, str]

_RECORDS = codec.Shape(Derivation)


class Memories:
    def __init__(
        self, session: Session, embed: Embedder | None, language: Language | None = None
    ) -> None:
        self._session = session
        self._embed = embed
        self._language = language or Language()
        # `app.memory` tracks what it returns only on request, since it may live for ever.
        self._tracked = not isinstance(session, AppSession)
        self._handed_out: defaultdict[str, dict[Source, None]] = defaultdict(dict)
        self._expiring: defaultdict[str, dict[str, Sensitivity]] = defaultdict(dict)
        self._serves_a_model = False

    def _for_a_model(self) -> Self:
        """A view that recalls both kinds of trust, and may derive from what has since expired."""
        self._tracked = True
        view = copy.copy(self)
        view._serves_a_model = True
        return view

    def _handed_out_about(self, subject: str) -> list[Source]:
        """All that a model may be drawing on."""
        return list(self._handed_out.get(subject, ()))

    async def _mark(self, subject: str) -> None:
        """Makes the run that this is used for, if any, one that has used the subject's memories."""
        if not isinstance(self._session, AppSession) or self._session.caller():
            work = partial(references.note_interest, subject=subject)
            await self._session.write(
                Operation("memory.mark", {"about": codec.digest(subject)}, codec.ANY, work)
            )

    async def _hand_out(self, operation: Operation[Found]) -> Found:
        found = await self._session.read(operation)
        if self._tracked:
            for each in found if isinstance(found, list) else [found]:
                self._handed_out[each.subject][each.id, each.version, each.digest] = None
                if each.expires_at or each.keep_for:
                    self._expiring[each.subject][each.id] = each.sensitivity
        return found

    async def remember(
        self,
        content: Any,
        *,
        subject: str,
        purpose: str,
        id: str | None = None,
        trust: str = "untrusted",
        sensitivity: str = "internal",
        derived_from: Iterable[Source] = (),
        provenance: Any = None,
        expires_at: datetime | Duration | None = None,
        keep_for: Duration | None = None,
        by: str | None = None,
        at: datetime | None = None,
    ) -> Memory:
        """Writes a new memory, or the next version of one.

        It is stored at most as trusted, and at least as sensitive, as each of its sources.

        Args:
            content: Any JSON value.
            subject: Whom or what it is about, such as `"customer:42"`.
            purpose: What it is kept for, such as `"support"`.
            id: The memory to add a version to, or the id for a new one. Ids outlive erasure, so
                keep personal data out of them.
            trust: A `Trust`.
            sensitivity: A `Sensitivity`.
            derived_from: Its sources, of the same subject: memories, or `(id, version, digest)`.
            provenance: Where it came from, as any JSON value.
            expires_at: An end that nothing moves, as an instant or a duration.
            keep_for: A window that starts now, and anew at each `touch`.
            by: Who wrote it.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The version that was written.

        Raises:
            NotFound: A source does not exist.
            Forgotten: The id or a source has expired or been erased.
            Conflict: The id has another subject or purpose.
        """
        tree = codec.encode(content, None, "the content")
        draft = writing.Draft(
            id=check_optional_name(id, "the memory's id"),
            subject=check_name(subject, "the subject"),
            purpose=check_name(purpose, "the purpose"),
            content=codec.dump(tree, "the content"),
            text=words.text_of(codec.plain(tree, "the content")),
            language=self._language,
            provenance=codec.store(provenance, None, "the provenance"),
            by=check_optional_name(by, "by"),
            trust=check_choice(trust, Trust, "trust"),
            sensitivity=check_choice(sensitivity, Sensitivity, "sensitivity"),
            keep_for=None if keep_for is None else from_duration(keep_for, "keep_for"),
            sources=_check_sources(derived_from),
            expiring=dict(self._expiring.get(subject, {})) if self._serves_a_model else {},
        )
        hard_end = None if expires_at is None else check_when(expires_at, "expires_at")
        embed = self._embed

        async def prepare(_: AppSession) -> None:
            if embed:
                await draft.embed(embed, draft.text)

        def work(tx: Transaction, scope: Scope) -> Memory:
            memory = writing.remember(tx, scope, draft, hard_end(scope.now) if hard_end else None)
            references.note_readers(tx, scope, memory)
            return memory

        # Not even a digest of the content goes into the journal: a replay compares the memory.
        identity = {"id": id, "purpose": purpose, "sources": [each[:2] for each in draft.sources]}
        return await self._session.write(
            Operation(
                "memory.remember",
                identity,
                MEMORIES,
                work,
                draft.locks,
                at,
                prepare=prepare if embed else None,
                refer=references.refer,
                agrees=lambda memory: (memory.digest, memory.subject) == (draft.digest, subject),
            )
        )

    async def recall(
        self,
        subject: str,
        *,
        purpose: str | None = None,
        query: str | None = None,
        by_meaning: bool = False,
        limit: int = 10,
        max_sensitivity: str = "secret",
        at: datetime | None = None,
    ) -> list[Memory]:
        """A subject's current memories: trusted first, then the newest or the most relevant.

        Args:
            subject: Whom or what they are about.
            purpose: Only those that are kept for this purpose.
            query: Plain text, which must share a word with a memory. Case, accents and the
                endings of the app's language are ignored.
            by_meaning: Ranks by the app's `embed` function, and needs no shared word. A memory
                that the function refuses comes last, if it shares a word.
            limit: How many, up to 1,000.
            max_sensitivity: Leaves out those that are more sensitive.
            at: The instant by which expiry is judged. By default, now.

        Returns:
            The current version of each.

        Raises:
            Invalid: An argument is wrong, or `by_meaning` lacks a query or the function.
            TimedOut: The function took over a minute for the query.
        """
        cap = check_choice(max_sensitivity, Sensitivity, "max_sensitivity")
        if query is not None and not isinstance(query, str):
            raise Invalid(f"the query must be text, not {type(query).__name__}")
        if query and len(query) > MAX_NOTE_BYTES:
            raise Invalid(
                f"the query is {len(query):,} characters; the limit is {MAX_NOTE_BYTES:,}"
            )
        if by_meaning and not (query and self._embed):
            raise Invalid("recall by meaning needs a query, and an app made with App(embed=...)")
        search = Search(
            check_name(subject, "the subject"),
            check_optional_name(purpose, "the purpose"),
            list(Sensitivity).index(cap),
            check_limit(limit),
            query,
            self._language,
            limit_each=self._serves_a_model,
        )
        identity = {
            "purpose": purpose,
            "limit": limit,
            "cap": str(cap),
            "meaning": bool(by_meaning),
        }
        identity["about"] = references.asked_about(subject, query)

        def locks(tenant: str) -> list[str]:
            return [rows.subject_lock(tenant, subject)]

        reindex = partial(indexing.renew, subject=subject, language=self._language)

        def work(tx: Transaction, scope: Scope) -> list[Memory]:
            if scope.run_id or scope.caller:
                tx.lock_names(locks(scope.tenant))
            elif query is None and not search.limit_each:
                tx.expect_round_trips(2)
            references.note_readers(tx, scope, found := recall.recall(tx, scope, search))
            if not found:
                references.note_interest(tx, scope, subject)
            # A run gets one transaction, so it reindexes one portion.
            if scope.run_id and search.stale:
                reindex(tx, scope, positions=indexing.portions(search.stale)[0])
            return found

        prepare = partial(self._prepare_meaning, search, at) if by_meaning else None
        found = await self._hand_out(
            Operation(
                "memory.recall", identity, MEMORIES, work, locks, at, prepare, references.refer
            )
        )
        if isinstance(self._session, AppSession):
            for portion in indexing.portions(search.stale):
                await self._session.change(partial(reindex, positions=portion))
        return found

    async def _prepare_meaning(
        self, search: Search, at: datetime | None, session: AppSession
    ) -> None:
        if self._embed is None or search.query is None:
            return
        comparison = Comparison(
            self._embed, session, search.query, await self._embed.embed(search.query)
        )
        stored = Operation("", {}, codec.ANY, partial(recall.embeddings, search=search), at=at)
        search.closeness = await comparison.scores(await session.read(stored))

    async def get(
        self, id: str, *, version: int | None = None, at: datetime | None = None
    ) -> Memory:
        """Reads a memory by its id. One on legal hold can be read after it has expired.

        Args:
            id: The memory's id.
            version: An earlier version's number. By default, the current one.
            at: The instant by which expiry is judged. By default, now.

        Returns:
            That version.

        Raises:
            NotFound: There is no such memory or version.
            Forgotten: It has been erased, or has expired and is not held.
        """
        if version is not None:
            check_count(version, "version", 1, 2**62)

        def look(tx: Transaction, scope: Scope, found: rows.Head | None) -> Memory:
            if found and found.has_expired(scope.now) and rows.is_held(tx, scope.tenant, id):
                found = found._replace(ends_at=None)
            head = rows.require_live(found, id, scope.now)
            return rows.get(tx, scope.tenant, head, version or head.version)

        return await self._hand_out(_reading("get", id, look, at, version=version))

    async def derivatives(self, id: str, *, at: datetime | None = None) -> list[Memory]:
        """Finds what was made from a memory.

        Args:
            id: The memory's id.
            at: The instant to take as now, in place of the clock's.

        Returns:
            The memories whose current version was derived directly from any version of it.
        """
        return await self._hand_out(_reading("derivatives", id, lineage.derivatives, at))

    async def ids(self, subject: str) -> list[str]:
        """Lists all that is stored about a subject.

        Args:
            subject: Whom or what they are about.

        Returns:
            The ids under every purpose, also of expired memories that are still stored.
        """
        check_name(subject, "the subject")
        return await self._session.read(
            Operation(
                "memory.ids",
                {"about": codec.digest(subject)},
                _RECORDS,
                lambda tx, scope: rows.ids_of(tx, scope.tenant, subject),
            )
        )

    async def lineage(self, id: str) -> list[Derivation]:
        """Traces where a memory came from, and what was made from it.

        Args:
            id: The memory's id.

        Returns:
            The links that lead to it and away from it, through forgotten memories too.

        Raises:
            NotFound: There is no such memory.
        """
        return await self._session.read(
            _on_memory("lineage", id, lambda tx, scope: lineage.describe(tx, scope.tenant, id))
        )

    async def readers(self, id: str) -> list[str]:
        """Finds the runs that may hold a copy of a memory.

        Args:
            id: The memory's id.

        Returns:
            The ids of those that wrote or read any version, through `ctx` or inside a call.
        """

        def work(tx: Transaction, scope: Scope) -> list[str]:
            return sorted({run_id for _, run_id, _ in references.readers(tx, scope.tenant, [id])})

        return await self._session.read(_on_memory("readers", id, work))

    async def _was_secret_after(self, memory: Memory) -> bool:
        def work(tx: Transaction, scope: Scope) -> bool:
            return rows.was_secret_after(tx, scope.tenant, memory.id, memory.version)

        return await self._session.read(_on_memory("was_secret_after", memory.id, work))

    async def touch(self, ids: Iterable[str], *, at: datetime | None = None) -> int:
        """Starts the `keep_for` windows of some memories anew.

        Args:
            ids: Their ids.
            at: The instant to take as now, in place of the clock's.

        Returns:
            How many of them now end later.
        """
        listed = list(check_names(ids, "ids"))
        work = partial(writing.touch, ids=listed)
        return await self._session.write(
            Operation("memory.touch", {"ids": listed}, _RECORDS, work, at=at)
        )


def _on_memory(
    name: str, memory_id: str, work: Callable[[Transaction, Scope], T], **arguments: Any
) -> Operation[T]:
    identity = {"id": check_name(memory_id, "the memory's id"), **arguments}
    return Operation(f"memory.{name}", identity, _RECORDS, work)


def _reading(
    name: str,
    memory_id: str,
    look: Callable[[Transaction, Scope, rows.Head | None], Found],
    at: datetime | None,
    **arguments: Any,
) -> Operation[Found]:
    def work(tx: Transaction, scope: Scope) -> Found:
        find = lineage.lock if scope.run_id or scope.caller else rows.head_of
        references.note_readers(
            tx, scope, found := look(tx, scope, find(tx, scope.tenant, memory_id))
        )
        return found

    identity = {"id": check_name(memory_id, "the memory's id"), **arguments}
    return Operation(f"memory.{name}", identity, MEMORIES, work, at=at, refer=references.refer)


def _check_sources(given: Iterable[Source]) -> list[tuple[str, int, str]]:
    shape = "derived_from must list memories, or (id, version, digest) for each"
    if not isinstance(given, Iterable):
        raise Invalid(shape)
    sources = []
    for each in islice(given, MAX_NAMES + 1):
        named = (each.id, each.version, each.digest) if isinstance(each, Memory) else each
        if not isinstance(named, tuple | list) or len(named) != 3:
            raise Invalid(shape)
        version = check_count(named[1], "a source's version", 1, 2**62)
        sources.append(
            (check_name(named[0], "a source's id"), version, check_name(named[2], "a digest"))
        )
    if len(sources) > MAX_NAMES:
        raise Invalid(f"derived_from lists more than {MAX_NAMES:,} sources, which is the limit")
    return sources
