"""Streaming tenants' rows from one store into another, in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from casework.db import Table
from casework.db.keys import pairing
from casework.db.raw import RawStore
from casework.db.transaction import Row
from casework.errors import Conflict, Corrupt
from casework.upkeep.records import Progress
from casework.upkeep.tables import TABLES

_ROWS_A_LOAD = 5000
_BYTES_A_LOAD = 4 * 2**20

_USING_THE_SEED = ("runs", "tenant_secrets")


class _Part(NamedTuple):
    table: Table
    rows: int
    #: The SERIAL column, with its least and greatest value.
    serial: tuple[str, int, int] | None


class TenantRows:
    """The rows of one tenant, or with `None` of all, in the source's snapshot."""

    def __init__(self, source: RawStore, tenant: str | None) -> None:
        self._source, self._tenant = source, tenant
        self._where = ("",) if tenant is None else ("WHERE tenant = ?", tenant)
        found: set[str] = set()
        self._parts = [self._survey(name, found) for name in TABLES]
        self.tenants = tuple(sorted(found))
        self.rows = sum(part.rows for part in self._parts)

    def _survey(self, name: str, tenants: set[str]) -> _Part:
        columns = self._source.columns(name)
        serial = next((column.name for column in columns if column.type == "SERIAL"), None)
        where, *values = self._where
        groups = self._source.tx.all(
            f"SELECT tenant, count(*), min({serial or 0}), max({serial or 0})"
            f" FROM {name} {where} GROUP BY tenant",
            *values,
        )
        table = Table(name, tuple(column.name for column in columns))
        if not groups:
            return _Part(table, 0, None)
        names, counts, firsts, lasts = zip(*groups, strict=True)
        tenants.update(names)
        return _Part(table, sum(counts), (serial, min(firsts), max(lasts)) if serial else None)

    def copy_to(self, target: RawStore, progress: Progress, *, alone: bool = False) -> None:
        """Leaves the commit to the caller. The target must hold nothing of these tenants, or
        with `alone` of any.
        """
        tenants = None if alone else self.tenants
        require_room(target, tenants)
        is_unused = not any(target.tx.one(f"SELECT 1 FROM {t} LIMIT 1") for t in _USING_THE_SEED)
        if self._tenant is None and is_unused:  # so that `once` gives the keys that it would have
            [(seed,)] = self._source.tx.all("SELECT seed FROM casework_seed")
            target.tx.execute("UPDATE casework_seed SET seed = ?", seed)
        # Positions keep their order, and move up as a block past those of other tenants.
        shifts = {
            part.table.name: target.reserve(part.table.name, *part.serial)
            for part in self._parts
            if part.serial
        }
        require_room(target, tenants)  # again: reserving lets others in
        pairing.carry(self._source.tx, target.tx)
        done = 0
        for part in self._parts:
            where, *values = self._where
            columns = ", ".join(_shifted(part, name, shifts) for name in part.table.columns)
            sql, before = f"SELECT {columns} FROM {part.table.name} {where}", done
            with self._source.stream(sql, *values) as rows:
                for load in _loads(rows):
                    target.load(part.table, load)
                    progress(done := done + len(load), self.rows)
            if done - before != part.rows:
                problem = f"the table {part.table.name} of {self._source.address} is damaged"
                raise Corrupt(f"{problem}: it disagrees with its index", row=part.table.name)
        self._index_words(target, shifts.get("memories", 0))

    def _index_words(self, target: RawStore, shift: int) -> None:
        with self._source.indexed_words(self._tenant) as rows:
            for load in _loads(rows):
                for tenant, position, words in load:
                    target.tx.index_words(tenant, position + shift, words.split())
                target.tx.all("SELECT 1")  # PostgreSQL's statements would else pile up here


def require_room(target: RawStore, tenants: Iterable[str] | None) -> None:
    """Raises if it holds anything of these tenants, or with `None` of any."""
    for name in TABLES:
        if tenants is None:
            found = target.tx.all(f"SELECT tenant FROM {name} LIMIT 1")
        else:
            sql = f"SELECT tenant FROM {name} WHERE tenant IN ({{}}) LIMIT 1"
            found = target.tx.among(sql, (), list(tenants))
        if found:
            raise Conflict(
                f"{target.address} already holds data of tenant {found[0][0]!r}, and two histories"
                " are never merged: use a new database",
                tenant=found[0][0],
            )


def _shifted(part: _Part, column: str, shifts: dict[str, int]) -> str:
    if part.serial and column == part.serial[0]:
        return f"{column} + {shifts[part.table.name]}"
    for link in TABLES[part.table.name].links:
        if link.column == column and link.key == "position" and shifts.get(link.table):
            moved = f"CAST({column} AS BIGINT) + {shifts[link.table]}"
            moved = f"CAST({moved} AS TEXT)" if link.as_text else moved
            return f"CASE WHEN {link.when} THEN {moved} ELSE {column} END"
    return column


def _loads(rows: Iterable[Row]) -> Iterator[list[Row]]:
    load, size = [], 0
    for row in rows:
        load.append(row)
        size += sum(len(value) for value in row if type(value) in (bytes, str))
        if size >= _BYTES_A_LOAD or len(load) == _ROWS_A_LOAD:
            yield load
            load, size = [], 0
    if load:
        yield load
