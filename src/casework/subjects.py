"""Links things to a data subject, so that one request can erase them all.

A run is either about a subject (kind `run`), or only holds a copy of something that is (`copy`).
A memory names its subject itself, and has a link only to say which run wrote it.
A run that holds something of another run's has a link to that, as if it were a subject.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

from casework.db import Transaction
from casework.db.transaction import Pending

Kind = Literal["run", "copy", "case", "event", "task", "memory", "thread"]
#: A case's or a task's id, or an event's source and id.
Thing = tuple[Literal["case", "task"], str] | tuple[Literal["event"], tuple[str, str]]

_INSERT = "INSERT INTO subjects (tenant, kind, id, digest, why, name, made_by, since)"
_AGAIN = "ON CONFLICT (tenant, kind, id, digest) DO UPDATE SET times = subjects.times + 1"
_ROW = "tenant = ? AND kind = ? AND id = ?"
_OF_RUN = "run:"


class Link(NamedTuple):
    kind: Kind
    id: str
    digest: str
    why: str | None
    #: The run that created the thing.
    made_by: str | None
    #: The length of a run's journal when it came to be about the subject.
    since: int


_SELECT = f"SELECT {', '.join(Link._fields)} FROM subjects WHERE tenant = ?"


def digest(subject: str) -> str:
    """Links go by this, because a run's link can outlive the memories that it read."""
    return sha256(subject.encode()).hexdigest()[:32]


def of_run(run_id: str) -> str:
    """What stands for a digest in a link to a run."""
    return _OF_RUN + run_id


def is_of_run(digest: str) -> bool:
    return digest.startswith(_OF_RUN)


def link(
    tx: Transaction,
    tenant: str,
    kind: Kind,
    thing: str,
    subject: str | None,
    *,
    why: str | None = None,
    made_by: str | None = None,
) -> None:
    if subject is not None:
        name = None if kind == "memory" else subject
        _add(tx, tenant, kind, thing, digest(subject), why, name, made_by, 0)


def link_digest(
    tx: Transaction,
    tenant: str,
    kind: Kind,
    thing: str,
    digest: str | None,
    *,
    why: str | None = None,
    made_by: str | None = None,
) -> None:
    if digest is not None:
        _add(tx, tenant, kind, thing, digest, why, None, made_by, 0)


def _add(tx: Transaction, *columns: str | int | None) -> None:
    tx.execute(
        f"{_INSERT} VALUES (?, ?, ?, ?, ?, ?, ?, ?) {_AGAIN},"
        " made_by = coalesce(excluded.made_by, subjects.made_by)",
        *columns,
    )


def mark_run(
    tx: Transaction, tenant: str, run_id: str, subject: str, why: Literal["about", "memory"]
) -> None:
    """From now on the run is about the subject. Only `about` keeps the subject's name."""
    again = "UPDATE SET why = 'about', name = excluded.name WHERE subjects.why = 'memory'"
    tx.execute(
        f"{_INSERT} SELECT tenant, 'run', id, ?, ?, ?, NULL, length FROM runs"
        " WHERE tenant = ? AND id = ? ON CONFLICT (tenant, kind, id, digest)"
        f" DO {again if why == 'about' else 'NOTHING'}",
        *(digest(subject), why, subject if why == "about" else None, tenant, run_id),
    )


def note_copy(tx: Transaction, tenant: str, run_id: str, kind: Kind, thing: str) -> None:
    """The run now holds some of the thing. The lock lets no erasure of the thing miss that."""
    tx.execute(
        f"{_INSERT} SELECT tenant, 'copy', ?, digest, kind, name, NULL, 0 FROM subjects"
        f" WHERE {_ROW} FOR KEY SHARE {_AGAIN}",
        *(run_id, tenant, kind, thing),
    )


def note_copies(tx: Transaction, tenant: str, run_id: str, things: Iterable[Thing]) -> None:
    for kind, thing in sorted(things):
        if isinstance(thing, str):
            note_copy(tx, tenant, run_id, kind, thing)
        else:
            sql = "SELECT position FROM events WHERE tenant = ? AND source = ? AND id = ?"
            for (position,) in tx.all(sql, tenant, *thing):
                note_copy(tx, tenant, run_id, kind, str(position))


def note_run(
    tx: Transaction, tenant: str, run_id: str, source: str, why: Literal["once", "run"]
) -> None:
    """The run now holds something of another's, whose lock the caller has."""
    tx.execute(
        f"{_INSERT} VALUES (?, 'copy', ?, ?, ?, NULL, NULL, 0)"
        " ON CONFLICT (tenant, kind, id, digest) DO UPDATE SET why = 'once'"
        " WHERE excluded.why = 'once'",
        *(tenant, run_id, of_run(source), why),
    )
    # Its subjects too, since it may be pruned first.
    tx.execute(
        f"{_INSERT} SELECT tenant, 'copy', ?, digest, ?, name, NULL, 0 FROM subjects"
        " WHERE tenant = ? AND kind IN ('run', 'copy') AND id = ? AND digest NOT LIKE ?"
        " ON CONFLICT DO NOTHING",
        *(run_id, why, tenant, source, f"{_OF_RUN}%"),
    )


def has_read(tx: Transaction, tenant: str, run_id: str, source: str) -> bool:
    sql = f"SELECT 1 FROM subjects WHERE {_ROW} AND digest = ?"
    return tx.one(sql, tenant, "copy", run_id, of_run(source)) is not None


def copiers_of(tx: Transaction, tenant: str, sources: Iterable[str]) -> list[Link]:
    found = tx.among(f"{_SELECT} AND digest IN ({{}})", (tenant,), sorted(map(of_run, sources)))
    return [Link(*columns) for columns in found]


def take_back(tx: Transaction, tenant: str, kind: Kind, thing: str, digests: list[str]) -> None:
    """Undoes one linking to each of these subjects."""
    for each in digests:
        which = f"WHERE {_ROW} AND digest = ?", tenant, kind, thing, each
        tx.execute(f"UPDATE subjects SET times = times - 1 {which[0]}", *which[1:])
        tx.execute(f"DELETE FROM subjects {which[0]} AND times = 0", *which[1:])


def digest_of(tx: Transaction, tenant: str, kind: Kind, thing: str) -> str | None:
    found = tx.one(f"SELECT digest FROM subjects WHERE {_ROW}", tenant, kind, thing)
    return found[0] if found else None


def is_about(tx: Transaction, tenant: str, kind: Kind, thing: str, subject: str) -> bool:
    sql = f"SELECT 1 FROM subjects WHERE {_ROW} AND digest = ?"
    return tx.one(sql, tenant, kind, thing, digest(subject)) is not None


def is_run_of_task_about(tx: Transaction, tenant: str, task_id: str, subject: str) -> Pending:
    """Gives a row if the run that opened the task is about the subject."""
    run = "(SELECT run_id FROM tasks WHERE tenant = ? AND id = ?)"
    sql = f"SELECT 1 FROM subjects WHERE tenant = ? AND kind = 'run' AND id = {run} AND digest = ?"
    return tx.soon(sql, tenant, tenant, task_id, digest(subject))


def copy_links(
    tx: Transaction, tenant: str, old_run: str, new_run: str, *, declared_only: bool = False
) -> None:
    only = "kind = 'run' AND why = 'about'" if declared_only else "kind IN ('run', 'copy')"
    tx.execute(
        f"{_INSERT} SELECT tenant, kind, ?, digest, why, name, id, 0 FROM subjects"
        f" WHERE tenant = ? AND {only} AND id = ? ON CONFLICT DO NOTHING",
        *(new_run, tenant, old_run),
    )


def carry_over(tx: Transaction, tenant: str, old_run: str, new_run: str, given: object) -> None:
    """After a restart with text, the new run holds a copy, if the old one concerned one subject.

    A loop that serves many would otherwise gather them all, and keep each one's erasure open.
    """
    if _has_text(given):
        tx.execute(
            f"{_INSERT} SELECT tenant, 'copy', ?, max(digest), 'restart', max(name), id, 0"
            " FROM subjects WHERE tenant = ? AND kind IN ('run', 'copy') AND id = ?"
            " AND digest NOT LIKE ? AND coalesce(why, '') <> 'recall'"
            " GROUP BY tenant, id HAVING count(DISTINCT digest) = 1",
            *(new_run, tenant, old_run, f"{_OF_RUN}%"),
        )


def _has_text(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_has_text, value))
    return isinstance(value, str | bytes) and bool(value)


def unlink(
    tx: Transaction, tenant: str, kind: Kind, things: list[str], only: str | None = None
) -> None:
    """Removes all their links, or `only` those with one digest."""
    sql = f"DELETE FROM subjects WHERE tenant = ? AND kind = ? {'AND digest = ?' if only else ''}"
    tx.among(f"{sql} AND id IN ({{}})", (tenant, kind, *filter(None, [only])), things)


def unname(tx: Transaction, tenant: str, kind: Kind, things: list[str]) -> None:
    sql = "UPDATE subjects SET name = NULL WHERE tenant = ? AND kind = ? AND id IN ({})"
    tx.among(sql, (tenant, kind), things)


def links_to(tx: Transaction, tenant: str, digest: str, *, locking: bool) -> list[Link]:
    sql = f"{_SELECT} AND digest = ?"
    if locking:  # waits for the runs that are taking copies, so that the next statement sees them
        tx.all(f"{sql} AND kind IN ('case', 'event', 'task') FOR UPDATE", tenant, digest)
    return [Link(*columns) for columns in sorted(tx.all(sql, tenant, digest), key=lambda c: c[:2])]


def links_of(
    tx: Transaction, tenant: str, kind: Kind, things: Sequence[str]
) -> defaultdict[str, list[Link]]:
    found: defaultdict[str, list[Link]] = defaultdict(list)
    for columns in tx.among(f"{_SELECT} AND kind = ? AND id IN ({{}})", (tenant, kind), things):
        found[columns[1]].append(Link(*columns))
    return found


def name_of(tx: Transaction, tenant: str, wanted: str) -> str | None:
    """The subject with this digest, if anything that is still stored names it."""
    linked = "s.tenant = ? AND s.digest = ?"
    for sql in (
        f"SELECT name FROM subjects s WHERE {linked} AND name IS NOT NULL LIMIT 1",
        "SELECT DISTINCT m.subject FROM subjects s CROSS JOIN memory_readers r"
        f" CROSS JOIN memories m WHERE {linked} AND s.kind = 'run' AND r.tenant = s.tenant"
        " AND r.run_id = s.id AND m.tenant = r.tenant AND m.id = r.id",
        f"SELECT DISTINCT r.subject FROM subjects s CROSS JOIN runs r WHERE {linked}"
        " AND s.kind = 'run' AND r.tenant = s.tenant AND r.id = s.id",
    ):
        for (name,) in tx.all(sql, tenant, wanted):
            if name and digest(name) == wanted:
                return str(name)
    return None
