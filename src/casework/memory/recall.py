"""Recalling a subject's current memories: the newest, by words, or by meaning."""

from dataclasses import dataclass
from typing import Any

from casework import codec
from casework.db import Transaction
from casework.db.transaction import Row
from casework.memory import meaning, rows, words
from casework.memory.records import Memory
from casework.session import Scope

_CURRENT = (
    "FROM memories m CROSS JOIN memory_versions v"
    " WHERE v.tenant = m.tenant AND v.id = m.id AND v.version = m.version"
)
_RANKED = "SELECT m.untrusted, m.created_at, m.id, m.version"
_WORDS_A_SEARCH = 200  # PostgreSQL's time grows with the square of their number


@dataclass
class Wish:
    subject: str
    purpose: str | None
    max_sensitivity: int
    limit: int
    query: str | None
    #: The query's embedding, for a recall by meaning.
    direction: bytes | None = None

    def conditions(self, scope: Scope, *, by_subject: bool = True) -> tuple[str, list[Any]]:
        # Joining to nothing keeps the planner off the subject's index when another is better.
        whose = "m.tenant = ? AND m.subject = ?"
        if not by_subject:
            whose = "m.tenant || '' = ? AND m.subject || '' = ?"
        sql = f"{whose} AND m.sensitivity <= ? AND (m.ends_at IS NULL OR m.ends_at > ?)"
        values = [scope.tenant, self.subject, self.max_sensitivity, scope.now]
        if self.purpose is None:
            return sql, values
        return f"{sql} AND m.purpose = ?", [*values, self.purpose]


def recall(tx: Transaction, scope: Scope, wish: Wish) -> list[Memory]:
    if wish.query is None:
        where, values = wish.conditions(scope)
        chosen = tx.all(
            f"{_RANKED} FROM memories m WHERE {where}"
            " ORDER BY m.untrusted, m.created_at DESC, m.id LIMIT ?",
            *(*values, wish.limit),
        )
    else:
        scored = _by_meaning(tx, scope, wish) if wish.direction else _by_words(tx, scope, wish)
        scored.sort(key=lambda item: (item[1][0], -item[0], -item[1][1], item[1][2]))
        chosen = [columns for _, columns in scored[: wish.limit]]
    return rows.load_current(tx, scope.tenant, [(columns[2], columns[3]) for columns in chosen])


def _text(content: bytes, memory_id: str) -> str:
    name = f"memory {memory_id!r}"
    return words.text_of(codec.load(content, name))


def _by_words(tx: Transaction, scope: Scope, wish: Wish) -> list[tuple[float, Row]]:
    wanted = set(words.split(wish.query or "", query=True))
    tokens, positions = words.tokens(scope.tenant, wish.subject, wanted), set()
    for start in range(0, len(tokens), _WORDS_A_SEARCH):
        positions.update(tx.match_words(tokens[start : start + _WORDS_A_SEARCH]))
    where, values = wish.conditions(scope, by_subject=False)
    sql = f"{_RANKED}, v.content {_CURRENT} AND {where} AND m.position IN ({{}})"
    found = tx.among(sql, values, sorted(positions))
    scores = words.relevance(wanted, [_text(columns[4], columns[2]) for columns in found])
    return [(score, columns) for score, columns in zip(scores, found, strict=True) if score]


def _by_meaning(tx: Transaction, scope: Scope, wish: Wish) -> list[tuple[float, Row]]:
    direction, (where, values) = wish.direction or b"", wish.conditions(scope)
    sql = f"{_RANKED}, v.embedding {_CURRENT} AND {where} AND length(v.embedding) = ?"
    found = tx.all(sql, *values, len(direction))
    scores = meaning.similarities(direction, [columns[4] for columns in found])
    return list(zip(scores, found, strict=True))


def unembedded(tx: Transaction, scope: Scope, wish: Wish) -> list[tuple[str, int, str]]:
    """Memories written without the embed function, as by the command line, or with another."""
    where, values = wish.conditions(scope)
    found = tx.all(
        f"SELECT m.id, m.version, v.content {_CURRENT} AND {where}"
        " AND coalesce(length(v.embedding), 0) <> ?",
        *(*values, len(wish.direction or b"")),
    )
    return [
        (memory_id, version, _text(content, memory_id)) for memory_id, version, content in found
    ]


def keep_embedding(tx: Transaction, scope: Scope, version: rows.Version, vector: bytes) -> None:
    """An update, so that it cannot bring back anything of a memory erased meanwhile."""
    tx.execute(
        "UPDATE memory_versions SET embedding = ?"
        " WHERE tenant = ? AND id = ? AND version = ? AND superseded_at IS NULL",
        *(vector, scope.tenant, *version),
    )
