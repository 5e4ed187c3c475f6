"""Which of a query's columns hold content, and how to learn the row that each came from.

The columns that identify the row are added to the query, and taken off its result again.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from casework.db.keys.columns import ENCRYPTED
from casework.db.transaction import Table

_NESTED = re.compile(r"'[^']*'|\([^()']*\)")
_LIST = re.compile(r"(?s)(?:SELECT (?P<a>.*?) FROM |.* RETURNING (?P<b>.*))")
_SOURCE = re.compile(r"\b(?:FROM|JOIN|UPDATE|INTO) (\w+)(?: (?:AS )?([a-z]\w*))?")
_COMBINED = re.compile(r"\b(?:DISTINCT|GROUP BY|UNION|EXCEPT|INTERSECT|WITH)\b")


class Cell(NamedTuple):
    """A column of the result that may be encrypted."""

    at: int
    #: Its table and column, and where the row's identity is. Unknown for a computed one.
    table: str = ""
    column: str = ""
    identity: tuple[int, ...] = ()


class Read(NamedTuple):
    #: `None` if any of them may be.
    cells: tuple[Cell, ...] | None = ()
    #: How many columns were asked for, if more have been added.
    width: int | None = None


@lru_cache(maxsize=1024)
def of_table(table: Table) -> tuple[Table, Read]:
    columns = list(table.columns)
    content = ENCRYPTED.get(table.name)
    cells = tuple(
        Cell(at, table.name, column, _places(columns, content.identifying))
        for at, column in enumerate(table.columns)
        if content and column in content.columns
    )
    if len(columns) == len(table.columns):
        return table, Read(cells)
    return replace(table, columns=tuple(columns)), Read(cells, len(table.columns))


@lru_cache(maxsize=4096)
def of_query(sql: str) -> tuple[str, Read]:
    tables = {name for name, _ in _SOURCE.findall(sql)} & ENCRYPTED.keys()
    names = {column for table in tables for column in ENCRYPTED[table].columns}
    if not (names & set(re.findall(r"\w+", sql)) or (names and re.search(r"[ .]\*", sql))):
        return sql, Read()
    outer = sql
    while (masked := _NESTED.sub(lambda found: "#" * len(found[0]), outer)) != outer:
        outer = masked
    if not (found := _LIST.match(outer)) or "*" in found[0]:
        return sql, Read(None)
    start, end = found.span(found.lastgroup or 0)
    items = [
        sql[start + each.start() : start + each.end()].strip()
        for each in re.finditer("[^,]+", outer[start:end])
    ]
    known = {} if _COMBINED.search(outer) else _content_of(outer)
    width, cells = len(items), []
    for at, item in enumerate(items[:]):
        if item in known:
            table, prefix = known[item]
            identity = _places(items, [prefix + each for each in ENCRYPTED[table].identifying])
            cells.append(Cell(at, table, item.rpartition(".")[2], identity))
        elif names & set(re.findall(r"\w+", item)):
            cells.append(Cell(at))
    if len(items) == width:
        return sql, Read(tuple(cells))
    return f"{sql[:start]}{', '.join(items)}{sql[end:]}", Read(tuple(cells), width)


def _content_of(query: str) -> dict[str, tuple[str, str]]:
    """Each way to name a column of content, with its table and the prefix of its neighbours."""
    sources = _SOURCE.findall(query)
    return {
        spelling: (table, "" if len(sources) == 1 else f"{alias or table}.")
        for table, alias in sources
        if table in ENCRYPTED
        for column in ENCRYPTED[table].columns
        for spelling in (column, f"{alias or table}.{column}")
    }


def _places(columns: list[str], wanted: Sequence[str]) -> tuple[int, ...]:
    """Adds those that are missing."""
    columns += [each for each in wanted if each not in columns]
    return tuple(map(columns.index, wanted))
