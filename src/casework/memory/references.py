"""A run's journal holds references to memories, never their content."""

from dataclasses import replace
from typing import Any

from casework import codec, subjects
from casework.db import Table, Transaction
from casework.memory import rows
from casework.memory.records import Memory
from casework.session import Scope

MEMORIES = codec.Shape(Memory)
_READERS = Table.of("memory_readers", "tenant id version run_id journaled", key=2)


def note_readers(tx: Transaction, scope: Scope, result: Memory | list[Memory]) -> None:
    """Records which run read these. Under the subject's lock, no erasure can miss that."""
    if run_id := scope.run:
        memories = result if isinstance(result, list) else [result]
        # So that erasing the subject finds the run even after these memories have been swept.
        for subject in {memory.subject for memory in memories}:
            subjects.mark_run(tx, scope.tenant, run_id, subject, "memory")
        for memory in memories:
            tx.execute(
                "INSERT INTO memory_readers (tenant, id, version, run_id, journaled)"
                " VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                *(scope.tenant, memory.id, memory.version, run_id, int(bool(scope.run_id))),
            )


def note_interest(tx: Transaction, scope: Scope, subject: str) -> None:
    """A run that only looks for a subject's memories is about the subject all the same."""
    if scope.run:
        subjects.mark_run(tx, scope.tenant, scope.run, subject, "memory")


def asked_about(subject: str, query: str | None = None) -> str:
    """A digest, so that the journal names neither whom a run asked about nor what."""
    return codec.digest(codec.canonical([subject, query], codec.ANY, "the query"))


def copy_readings(tx: Transaction, tenant: str, old_run: str, new_run: str) -> None:
    """Makes a new run a reader of the old one's memories, though its replay needs none."""
    tx.execute(
        "INSERT INTO memory_readers (tenant, id, version, run_id, journaled)"
        " SELECT DISTINCT tenant, id, version, ?, 0 FROM memory_readers"
        " WHERE tenant = ? AND run_id = ?",
        *(new_run, tenant, old_run),
    )


def readers(tx: Transaction, tenant: str, ids: list[str]) -> list[tuple[rows.Version, str, bool]]:
    found = tx.fetch(_READERS, [(tenant, memory_id) for memory_id in ids])
    return [
        ((each, version), run_id, bool(journaled)) for _, each, version, run_id, journaled in found
    ]


def refer(result: Memory | list[Memory]) -> Any:
    if isinstance(result, list):
        return [refer(memory) for memory in result]
    # The one field that changes later, and that a replay must see as it was.
    return {"id": result.id, "version": result.version, "superseded_at": result.superseded_at}


def resolve(tx: Transaction, tenant: str, body: bytes) -> bytes | None:
    """The result that the references stand for, or `None` if any of it has been erased."""
    stored = codec.load(body, "a reference")
    wanted = stored if isinstance(stored, list) else [stored]
    found = rows.load(tx, tenant, [(each["id"], each["version"]) for each in wanted])
    if len(found) != len(wanted):
        return None
    memories = [
        replace(memory, superseded_at=each["superseded_at"])
        for memory, each in zip(found, wanted, strict=True)
    ]
    return codec.store(memories if isinstance(stored, list) else memories[0], MEMORIES, "memories")
