"""Memories addressed by folder and name, as a key-value store needs them.

An id is never used again, so a name that is emptied and filled again gets a new memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from casework.db import Transaction
from casework.db.transaction import Row
from casework.errors import Invalid
from casework.memory import rows, similarity, writing
from casework.memory.records import Memory
from casework.session import Scope

#: A path of labels, none of which holds a NUL.
Folder = tuple[str, ...]

_MAX_PLACE_BYTES = 2000  # PostgreSQL's indexes take little more
_ENTRIES_A_QUERY = 200
_COLUMNS = "folder, position, name, id, version, subject"
_LIVE = "subject IS NOT NULL AND (ends_at IS NULL OR ends_at > ?)"


class Place(NamedTuple):
    folder: bytes
    name: bytes

    @classmethod
    def of(cls, folder: Folder, name: str) -> "Place":
        place = cls(_path(folder), _bytes(name))
        if (size := len(place.folder) + len(place.name)) > _MAX_PLACE_BYTES:
            raise Invalid(
                f"the namespace and key are {size:,} bytes; the limit is {_MAX_PLACE_BYTES:,}",
                size=size,
                limit=_MAX_PLACE_BYTES,
            )
        return place

    def lock(self, tenant: str) -> str:
        return f"place\0{tenant}\0{self.folder.hex()}\0{self.name.hex()}"


class Filed(NamedTuple):
    folder: Folder
    name: str
    id: str
    version: int
    subject: str


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _path(folder: Folder) -> bytes:
    """Sorts as the tuple does. What lies below a folder is a range, so nothing needs escaping."""
    return b"".join(_bytes(label) + b"\0" for label in folder)


def _folder(path: bytes) -> Folder:
    return tuple(path.decode(errors="surrogatepass").split("\0")[:-1])


def _filed(path: bytes, _: int, name: bytes, memory_id: str, version: int, subject: str) -> Filed:
    return Filed(_folder(path), name.decode(errors="surrogatepass"), memory_id, version, subject)


def find(tx: Transaction, scope: Scope, place: Place) -> Filed | None:
    found = tx.all(
        f"SELECT {_COLUMNS} FROM memories WHERE tenant = ? AND folder = ? AND name = ? AND {_LIVE}",
        *(scope.tenant, *place, scope.now),
    )
    return _filed(*max(found)) if found else None


def ids_at(tx: Transaction, tenant: str, place: Place) -> list[str]:
    """Returns the ids of the memories at a place, including expired ones still stored."""
    sql = "SELECT id FROM memories WHERE tenant = ? AND folder = ? AND name = ?"
    return sorted(memory_id for (memory_id,) in tx.all(sql, tenant, *place))


def below_subject(tx: Transaction, tenant: str, subject: str) -> dict[str, str]:
    """The id and subject of each memory whose subject is its folder's path, below this one.

    A folder's first label is the store's own, and the path is the others with dots between.
    """
    found = tx.all(
        "SELECT id, subject, folder FROM memories WHERE tenant = ? AND subject > ? AND subject < ?",
        *(tenant, f"{subject}.", f"{subject}/"),
    )
    return {id: name for id, name, path in found if _is_path(name, path)}


def subjects_above(tx: Transaction, tenant: str, ids: Sequence[str]) -> dict[str, list[str]]:
    """For each such memory among these, the subjects that it is below."""
    sql = "SELECT id, subject, folder FROM memories WHERE tenant = ? AND id IN ({})"
    return {
        id: [".".join(_folder(path)[1:end]) for end in range(2, len(_folder(path)))]
        for id, name, path in tx.among(sql, (tenant,), ids)
        if _is_path(name, path)
    }


def _is_path(subject: str, folder: bytes | None) -> bool:
    return folder is not None and ".".join(_folder(folder)[1:]) == subject


def below(tx: Transaction, scope: Scope, folder: Folder) -> Iterator[list[Filed]]:
    """Yields the memories in and below a folder in batches, by folder and then by age."""
    start = _path(folder)
    last, position = start, 0

    def some(where: str, *values: bytes | int) -> list[Row]:
        return tx.all(
            f"SELECT {_COLUMNS} FROM memories WHERE tenant = ? AND {where} AND {_LIVE}"
            " ORDER BY folder, position LIMIT ?",
            *(scope.tenant, *values, scope.now, _ENTRIES_A_QUERY),
        )

    # Asked for (folder, position) > (?, ?), SQLite would read the folder from its start each time.
    while found := (
        some("folder = ? AND position > ?", last, position)
        or some("folder > ? AND folder < ?", last, start + b"\xff")
    ):
        yield [_filed(*columns) for columns in found]
        last, position = found[-1][:2]


def folders(tx: Transaction, scope: Scope, folder: Folder) -> list[Folder]:
    """Lists the non-empty folders at or below this one."""
    start = _path(folder)
    found = tx.all(
        "SELECT DISTINCT folder FROM memories"
        f" WHERE tenant = ? AND folder >= ? AND folder < ? AND {_LIVE}",
        *(scope.tenant, start, start + b"\xff", scope.now),
    )
    return [_folder(path) for (path,) in found]


def load(tx: Transaction, tenant: str, filed: Sequence[Filed]) -> list[tuple[Filed, Memory]]:
    """Leaves out what has been erased since it was found."""
    found = {each.id: each for each in rows.load(tx, tenant, [(f.id, f.version) for f in filed])}
    return [(each, found[each.id]) for each in filed if each.id in found]


def embeddings(tx: Transaction, scope: Scope, filed: Sequence[Filed]) -> list[similarity.Stored]:
    """Reads the embeddings of the memories that have one."""
    found = tx.among(
        f"SELECT {similarity.COLUMNS} FROM memory_versions v"
        " WHERE tenant = ? AND embedding IS NOT NULL AND id IN ({})",
        (scope.tenant,),
        [each.id for each in filed],
    )
    return [similarity.Stored(*columns) for columns in found]


def first_written(tx: Transaction, tenant: str, ids: Sequence[str]) -> dict[str, int]:
    sql = "SELECT id, min(created_at) FROM memory_versions WHERE tenant = ? AND id IN ({})"
    return dict(tx.among(f"{sql} GROUP BY id", (tenant,), ids))


def put(tx: Transaction, scope: Scope, place: Place, draft: writing.Draft) -> Memory:
    """The next version of what is there, or a new memory. The caller holds the place's lock."""
    if before := find(tx, scope, place):
        tx.lock_names([rows.subject_lock(scope.tenant, before.subject)])
        before = find(tx, scope, place)  # an erasure may have held that lock
    if before:
        return writing.remember(
            tx, scope, replace(draft, id=before.id, subject=before.subject), None
        )
    memory = writing.remember(tx, scope, draft, None)
    sql = "UPDATE memories SET folder = ?, name = ? WHERE tenant = ? AND id = ?"
    tx.execute(sql, *place, scope.tenant, memory.id)
    return memory
