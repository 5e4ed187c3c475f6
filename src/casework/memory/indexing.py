"""Keeping the index of words in step with the language that they are searched in."""

from collections.abc import Callable, Sequence

from casework import codec
from casework.db import Transaction
from casework.errors import Corrupt
from casework.memory import rows, words
from casework.memory.words import Language
from casework.session import Scope

_PORTION = 200


def text_of(content: bytes, memory_id: str) -> str:
    return words.text_of(codec.load(content, f"memory {memory_id!r}"))


def add(
    tx: Transaction, tenant: str, subject: str, position: int, text: str, language: Language
) -> None:
    tx.index_words(tenant, position, words.tokens(tenant, subject, language.terms(text)))


def stale(tx: Transaction, tenant: str, subject: str, language: Language) -> list[int]:
    """The positions of a subject's memories that were indexed in another language."""
    # As two ranges, since no index serves <>.
    side = "SELECT position FROM memories WHERE tenant = ? AND subject = ? AND stemmer {} ?"
    sql = f"{side.format('<')} UNION ALL {side.format('>')}"
    return [position for (position,) in tx.all(sql, *(tenant, subject, language.stemmer) * 2)]


def portions(positions: Sequence[int]) -> list[Sequence[int]]:
    return [positions[start : start + _PORTION] for start in range(0, len(positions), _PORTION)]


def renew(
    tx: Transaction, scope: Scope, subject: str, positions: Sequence[int], language: Language
) -> None:
    tx.lock_names([rows.subject_lock(scope.tenant, subject)])
    _renew(tx, positions, language)


def migrate(
    tx: Transaction, old_format: int, step: Callable[[int, int], None] = lambda *_: None
) -> None:
    """Format 1 indexed whole words. An app with another language redoes this as it searches."""
    if old_format > 1:
        return
    sql = "SELECT position FROM memories WHERE position > ? ORDER BY position LIMIT ?"
    last, [(end,)] = 0, tx.all("SELECT max(position) FROM memories")
    while positions := [position for (position,) in tx.all(sql, last, _PORTION)]:
        _renew(tx, positions, Language())
        step(last := positions[-1], end)


def _renew(tx: Transaction, positions: Sequence[int], language: Language) -> None:
    for position in positions:
        # One at a time, since each may be large.
        found = tx.one(
            "SELECT m.tenant, m.subject, m.id, v.content FROM memories m"
            " CROSS JOIN memory_versions v WHERE m.position = ? AND m.subject IS NOT NULL"
            " AND v.tenant = m.tenant AND v.id = m.id AND v.version = m.version",
            position,
        )
        if found:
            tenant, subject, memory_id, content = found
            try:
                text = text_of(content, memory_id)
            except Corrupt:
                continue  # it keeps its words, and whoever finds it by them hears of the damage
            tx.unindex_words([position])
            add(tx, tenant, subject, position, text, language)
    sql = "UPDATE memories SET stemmer = ? WHERE subject IS NOT NULL AND position IN ({})"
    tx.among(sql, (language.stemmer,), positions)
