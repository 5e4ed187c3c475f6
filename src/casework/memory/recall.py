"""Recalling a subject's current memories: the newest, by words, or by meaning."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, groupby, islice
from typing import Any

from casework.db import Transaction
from casework.db.transaction import Row
from casework.memory import indexing, rows, similarity, words
from casework.memory.records import Memory
from casework.memory.words import Language
from casework.session import Scope

_CURRENT = (
    "FROM memories m CROSS JOIN memory_versions v"
    " WHERE v.tenant = m.tenant AND v.id = m.id AND v.version = m.version"
)
_RANKED = "SELECT m.untrusted, m.created_at, m.id, m.version"
_WORDS_A_SEARCH = 200  # PostgreSQL's time grows with the square of their number


@dataclass
class Search:
    subject: str
    purpose: str | None
    max_sensitivity: int
    limit: int
    query: str | None
    language: Language
    #: Whether `limit` holds for the trusted and the untrusted apart, so that both are found.
    limit_each: bool = False
    #: For a recall by meaning, how near each memory is to the query.
    closeness: dict[rows.Version, float] | None = None
    #: Set by a search: the positions of memories that were indexed in another language.
    stale: Sequence[int] = ()

    def conditions(self, scope: Scope, *, by_subject: bool = True) -> tuple[str, list[Any]]:
        # `|| ''` keeps the planner off the subject's index when another is better.
        whose = "m.tenant = ? AND m.subject = ?"
        if not by_subject:
            whose = "m.tenant || '' = ? AND m.subject || '' = ?"
        sql = f"{whose} AND m.sensitivity <= ? AND (m.ends_at IS NULL OR m.ends_at > ?)"
        values = [scope.tenant, self.subject, self.max_sensitivity, scope.now]
        if self.purpose is None:
            return sql, values
        return f"{sql} AND m.purpose = ?", [*values, self.purpose]


def recall(tx: Transaction, scope: Scope, search: Search) -> list[Memory]:
    if search.query is None:
        where, values = search.conditions(scope)
        chosen: list[Row] = []
        for kind in ("AND m.untrusted = 0", "AND m.untrusted = 1") if search.limit_each else [""]:
            chosen += tx.all(
                f"{_RANKED} FROM memories m WHERE {where} {kind}"
                " ORDER BY m.untrusted, m.created_at DESC, m.id LIMIT ?",
                *(*values, search.limit),
            )
    else:
        scored = (_by_words if search.closeness is None else _by_meaning)(tx, scope, search)
        scored.sort(key=lambda item: (item[1][0], -item[0], -item[1][1], item[1][2]))
        kinds = groupby((each for _, each in scored), lambda each: search.limit_each and each[0])
        chosen = [columns for _, ranked in kinds for columns in islice(ranked, search.limit)]
    return rows.load_current(tx, scope.tenant, [(columns[2], columns[3]) for columns in chosen])


def _by_words(tx: Transaction, scope: Scope, search: Search) -> list[tuple[float, Row]]:
    wanted = set(search.language.terms(search.query or "", query=True))
    # These were indexed in another language, so their text is read instead.
    search.stale = indexing.stale(tx, scope.tenant, search.subject, search.language)
    positions = set(search.stale)
    tokens = words.tokens(scope.tenant, search.subject, wanted)
    if tx.is_encrypted:  # it has no index of words
        where, values = search.conditions(scope)
        found = tx.all(f"SELECT m.position FROM memories m WHERE {where}", *values)
        positions, tokens = {position for (position,) in found}, []
    for start in range(0, len(tokens), _WORDS_A_SEARCH):
        positions.update(tx.match_words(tokens[start : start + _WORDS_A_SEARCH]))
    where, values = search.conditions(scope, by_subject=False)
    sql = f"{_RANKED}, v.content {_CURRENT} AND {where} AND m.position IN ({{}})"
    found = tx.among(sql, values, sorted(positions))
    texts = [indexing.text_of(columns[4], columns[2]) for columns in found]
    if tx.is_encrypted or search.stale:  # so that they rank as if the index had chosen them
        shares = words.sharing(wanted, texts, search.language)
        found, texts = list(compress(found, shares)), list(compress(texts, shares))
    scores = words.relevance(wanted, texts, search.language)
    return [(score, columns) for score, columns in zip(scores, found, strict=True) if score]


def _by_meaning(tx: Transaction, scope: Scope, search: Search) -> list[tuple[float, Row]]:
    closeness, (where, values) = search.closeness or {}, search.conditions(scope)
    found = tx.all(f"{_RANKED} FROM memories m WHERE {where}", *values)
    scored = [(closeness[each[2:4]], each) for each in found if each[2:4] in closeness]
    if len(scored) < len(found):
        # One with no embedding is still found by its words, below any cosine.
        matched = _by_words(tx, scope, search)
        scored += [(-2 - 1 / score, each) for score, each in matched if each[2:4] not in closeness]
    return scored


def embeddings(tx: Transaction, scope: Scope, search: Search) -> list[similarity.Stored]:
    where, values = search.conditions(scope)
    found = tx.all(f"SELECT {similarity.COLUMNS} {_CURRENT} AND {where}", *values)
    return [similarity.Stored(*columns) for columns in found]
