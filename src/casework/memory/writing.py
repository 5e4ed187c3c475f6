"""Writing memories. Each edit is a new version, and is no more trusted than its sources."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256

from casework import codec, subjects
from casework.db import Table, Transaction
from casework.errors import Conflict, Invalid
from casework.memory import indexing, rows
from casework.memory.embedding import Embedder
from casework.memory.records import Memory, Sensitivity, Trust
from casework.memory.rows import Head
from casework.memory.words import Language
from casework.names import new_id
from casework.session import Scope

_VERSIONS = Table.of(
    "memory_versions",
    "tenant id version untrusted sensitivity written_by created_at expires_at keep_for digest"
    " provenance content embedding embedder embedded",
)
# A held memory has no `sweep_at`, so that it cannot crowd out those that a sweep may take.
_UNLESS_HELD = (
    "CASE WHEN NOT EXISTS (SELECT 1 FROM holds h WHERE h.tenant = memories.tenant"
    " AND h.kind = 'memory' AND h.id = memories.id AND h.released_at IS NULL) THEN ends_at END"
)


@dataclass
class Draft:
    """A version that is about to be written."""

    id: str | None
    subject: str
    purpose: str
    content: bytes
    text: str
    language: Language
    provenance: bytes
    by: str | None
    trust: Trust
    sensitivity: Sensitivity
    keep_for: int | None
    #: Each by id, version and digest.
    sources: list[tuple[str, int, str]]
    #: For a writer that cannot choose its sources: those that may have expired since it read them.
    expiring: Mapping[str, Sensitivity] = field(default_factory=dict)
    #: The vector, its maker's label, and its text if that is not all of `text`.
    embedding: tuple[bytes | None, str | None, bytes | None] = (None, None, None)

    async def embed(self, embedder: Embedder, text: str) -> None:
        if text:
            part = None if text == self.text else codec.store(text, None, "the text to embed")
            self.embedding = await embedder.embed(text), embedder.label, part

    @property
    def digest(self) -> str:
        return sha256(self.content).hexdigest()

    def locks(self, tenant: str) -> list[str]:
        # The id too: two writers may race for a new one under different subjects.
        own = [f"memory\0{tenant}\0{self.id}"] if self.id else []
        return [rows.subject_lock(tenant, self.subject), *own]


def remember(tx: Transaction, scope: Scope, draft: Draft, expires_at: int | None) -> Memory:
    tenant, now, memory_id = scope.tenant, scope.now, draft.id or new_id()
    tx.lock_names(draft.locks(tenant))
    named = [draft.id] if draft.id else []
    known = rows.heads(tx, tenant, [*named, *(source[0] for source in draft.sources)])
    if previous := known.get(memory_id):
        rows.require_live(previous, memory_id, now)
        if (previous.subject, previous.purpose) != (draft.subject, draft.purpose):
            problem = f"memory {memory_id!r} keeps the subject and purpose that it was first given"
            raise Conflict(problem, id=memory_id)
    swept = {each for each in draft.expiring if each in known and known[each].subject is None}
    kept = [source for source in draft.sources if source[0] not in swept]
    sources = [_source(tx, scope, draft, known.get(source[0]), source) for source in kept]
    marked: list[Draft | Memory] = [draft, *sources]
    untrusted = max(list(Trust).index(each.trust) for each in marked)
    levels = [*(each.sensitivity for each in marked), *draft.expiring.values()]
    sensitivity = max(map(list(Sensitivity).index, levels))
    version = previous.version + 1 if previous else 1
    ends_at = _end(expires_at, now, draft.keep_for)
    [(position,)] = tx.all(
        "INSERT INTO memories (tenant, id, subject, purpose, version, untrusted, sensitivity,"
        " created_at, ends_at, sweep_at, stemmer) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (tenant, id) DO UPDATE SET version = excluded.version,"
        " untrusted = excluded.untrusted, sensitivity = excluded.sensitivity,"
        " created_at = excluded.created_at, ends_at = excluded.ends_at,"
        " stemmer = excluded.stemmer RETURNING position",
        *(tenant, memory_id, draft.subject, draft.purpose, version, untrusted, sensitivity),
        *(now, ends_at, ends_at, draft.language.stemmer),
    )
    if previous:
        _supersede(tx, tenant, previous, now)
    stored = (
        draft.by,
        now,
        expires_at,
        draft.keep_for,
        draft.digest,
        draft.provenance,
        draft.content,
    )
    tx.insert(
        _VERSIONS, (tenant, memory_id, version, untrusted, sensitivity, *stored, *draft.embedding)
    )
    for source in dict.fromkeys(source[:2] for source in draft.sources):
        tx.insert(rows.LINEAGE, (tenant, memory_id, version, *source))
    if scope.run:
        subjects.link(tx, tenant, "memory", memory_id, draft.subject, made_by=scope.run)
    indexing.add(tx, tenant, draft.subject, position, draft.text, draft.language)
    return rows.load(tx, tenant, [(memory_id, version)])[0]


def _end(expires_at: int | None, now: int, keep_for: int | None) -> int | None:
    ends = (expires_at, None if keep_for is None else now + keep_for)
    return min((end for end in ends if end is not None), default=None)


def _source(
    tx: Transaction, scope: Scope, draft: Draft, head: Head | None, named: tuple[str, int, str]
) -> Memory:
    memory_id, version, digest = named
    if head and memory_id in draft.expiring:
        head = head._replace(ends_at=None)
    head = rows.require_live(head, memory_id, scope.now)
    if head.subject != draft.subject:
        raise Invalid(f"the source {memory_id!r} is about another subject", id=memory_id)
    source = rows.get(tx, scope.tenant, head, version)
    if source.digest != digest:
        raise Conflict(
            f"version {version} of the source {memory_id!r} has another digest", id=memory_id
        )
    return source


def _supersede(tx: Transaction, tenant: str, previous: Head, now: int) -> None:
    tx.execute(
        "UPDATE memory_versions SET superseded_at = ?, embedding = NULL, embedded = NULL"
        " WHERE tenant = ? AND id = ? AND version = ?",
        *(now, tenant, previous.id, previous.version),
    )
    tx.unindex_words([previous.position])
    schedule_sweep(tx, tenant, previous.id)


def schedule_sweep(tx: Transaction, tenant: str, memory_id: str) -> None:
    sql = f"UPDATE memories SET sweep_at = {_UNLESS_HELD} WHERE tenant = ? AND id = ?"
    tx.execute(sql, tenant, memory_id)


def touch(tx: Transaction, scope: Scope, ids: list[str]) -> int:
    moved = 0
    for head in rows.lock_heads(tx, scope.tenant, ids).values():
        if head.ends_at is None or head.has_expired(scope.now):
            continue
        [(expires_at, keep_for)] = tx.all(
            "SELECT expires_at, keep_for FROM memory_versions"
            " WHERE tenant = ? AND id = ? AND version = ?",
            *(scope.tenant, head.id, head.version),
        )
        ends_at = _end(expires_at, scope.now, keep_for)
        if ends_at is not None and ends_at > head.ends_at:
            tx.execute("UPDATE memories SET ends_at = ? WHERE position = ?", ends_at, head.position)
            schedule_sweep(tx, scope.tenant, head.id)
            moved += 1
    return moved
