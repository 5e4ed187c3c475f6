"""The store's format: setting it up, bringing it up to date, and refusing what cannot be used."""

import re
from collections.abc import Collection, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from casework.db.transaction import Transaction
from casework.errors import Corrupt, Invalid

FORMAT = 2
#: Holds a folder for each format, whose files make that format of the one before.
MIGRATIONS = Path(__file__).parent / "migrations"
_STATEMENT = re.compile(r"(?s)(?:\$\$.*?\$\$|[^;])+")  # a function's body has semicolons too


class Sealed(StrEnum):
    """Why a store refuses to work."""

    EXPORT = "export"
    BACKUP = "backup"  # of an older format, whose runs this release could not mark as copies
    MOVING = "moving"
    MOVED = "moved"


class Seal(NamedTuple):
    kind: Sealed
    at: int
    target: str | None = None
    id: str | None = None


_REFUSALS = {
    Sealed.EXPORT: "is an export: load it with `casework db import`",
    Sealed.BACKUP: "is a backup from before a migration: to use it, run `casework db mark-copies`",
    Sealed.MOVING: "was being moved to {}: run `casework db move` again to finish",
    Sealed.MOVED: "has been moved to {}: use that database",
}


class State(NamedTuple):
    where: str
    #: 0 for an empty database.
    format: int
    seal: Seal | None = None

    def require_current(self) -> None:
        if 0 < self.format < FORMAT:
            raise Invalid(
                f"{self.where} has format {self.format}, and this release reads format {FORMAT}:"
                " stop the workers and run `casework db migrate`",
                found=self.format,
                supported=FORMAT,
            )

    def require_unsealed(self, *, but: Collection[Sealed] = ()) -> None:
        if self.seal and self.seal.kind not in but:
            raise Invalid(f"{self.where} {_REFUSALS[self.seal.kind].format(self.seal.target)}")


def state(tx: Transaction, tables: Collection[str], where: str) -> State:
    """Raises, having changed nothing, for a foreign or newer database."""
    if not tables:
        return State(where, 0)
    if "casework_format" not in tables:
        raise Invalid(f"{where} holds tables that are not casework's: give casework its own")
    rows = tx.all("SELECT version FROM casework_format")
    if len(rows) != 1 or not isinstance(rows[0][0], int) or rows[0][0] < 1:
        raise Corrupt(f"{where} has an unreadable format version", row="casework_format")
    if (found := rows[0][0]) > FORMAT:
        raise Invalid(
            f"{where} has format {found}, and this release reads format {FORMAT}: upgrade casework",
            found=found,
            supported=FORMAT,
        )
    seal = tx.one("SELECT kind, at, target, id FROM casework_seal")
    if seal and seal[0] not in _REFUSALS:
        raise Corrupt(f"{where} has an unreadable seal", row="casework_seal")
    return State(where, found, Seal(Sealed(seal[0]), *seal[1:]) if seal else None)


def is_set_up(tx: Transaction, tables: Collection[str], where: str) -> bool:
    """False for an empty database. Raises for any other that is not ready for work."""
    found = state(tx, tables, where)
    if found.format < FORMAT:
        found.require_unsealed(but=[Sealed.BACKUP])
        found.require_current()
    found.require_unsealed()
    return found.format > 0


def statements(dialect: str, types: Mapping[str, str], after: int = 0) -> Iterator[str]:
    """All that leads from a format to the current one.

    `types` gives this database's words for the column types that the files use.
    """
    for number in range(after + 1, FORMAT + 1):
        for path in sorted(MIGRATIONS.glob(f"{number:04}/*.sql")):
            if path.suffixes[:-1] in ([], [f".{dialect}"]):
                script = re.sub(r"--.*", "", path.read_text(encoding="utf-8"))
                script = re.sub(rf"\b({'|'.join(types)})\b", lambda word: types[word[0]], script)
                yield from filter(str.strip, _STATEMENT.findall(script))
    yield "DELETE FROM casework_format"
    yield f"INSERT INTO casework_format (version) VALUES ({FORMAT})"
