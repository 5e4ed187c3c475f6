"""Sets up a new database, and refuses one that this release cannot read."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from casework.db.transaction import Transaction
from casework.errors import Corrupt, Invalid

FORMAT = 1
_MIGRATIONS = Path(__file__).parent / "migrations"


def is_set_up(tx: Transaction, tables: Collection[str], where: str) -> bool:
    """False for an empty database. Raises, having changed nothing, for a foreign or newer one."""
    if not tables:
        return False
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
    return True


def set_up(tx: Transaction, dialect: str, types: Mapping[str, str]) -> None:
    """`types` gives this database's words for the column types that the files use."""
    for path in sorted(_MIGRATIONS.glob("*/*.sql")):
        if path.suffixes[:-1] not in ([], [f".{dialect}"]):
            continue
        script = re.sub(r"--.*", "", path.read_text(encoding="utf-8"))
        script = re.sub(rf"\b({'|'.join(types)})\b", lambda word: types[word[0]], script)
        for statement in filter(str.strip, script.split(";")):
            tx.execute(statement)
    tx.execute("INSERT INTO casework_format (version) VALUES (?)", FORMAT)
