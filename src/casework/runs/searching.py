"""Finding runs and cases by a whole name that a person has been given, in any letter case."""

import re
from typing import NamedTuple

from casework import codec
from casework.db import Table, Transaction
from casework.journal.rows import RunStatus
from casework.names import fold_ascii
from casework.session import Scope

_RUNS_A_READ = 100
_EFFECT_KEY = re.compile(r"[0-9a-f]{32}")
#: Must match a partial index's condition exactly, or the index is not used.
_EFFECTS = "kind = 'called' AND substr(facts, 10, 6) IN ('effect', 'operat')"
_LAST_CHARACTER = "\U0010ffff"


class _Place(NamedTuple):
    """A column of names, which is indexed in lower case, and the column of what they name."""

    table: str
    name: str
    id: str


_RUN_NAMES = [
    _Place("run_keys", "key", "run_id"),
    _Place("run_tags", "value", "run_id"),
    _Place("external_ids", "external_id", "run_id"),
]
_CASE_KEYS = _Place("case_keys", "value", "case_id")
_CASES = Table.of("cases", "tenant id opened_at status", key=2)


class Named(NamedTuple):
    runs: list[str]
    cases: list[str]


def named(tx: Transaction, scope: Scope, text: str, limit: int) -> Named:
    """By id, key, tag, external id, effect key or a case's key, up to `limit` of each."""

    def with_id(table: str) -> list[str]:
        sql = f"SELECT id FROM {table} WHERE tenant = ? AND id IN (?, ?)"
        return [each for (each,) in tx.all(sql, scope.tenant, text, text.lower())]

    def with_name(place: _Place) -> list[str]:
        sql = (
            f"SELECT {place.id} FROM {place.table} WHERE tenant = ? AND lower({place.name}) = ?"
            " ORDER BY 1 DESC LIMIT ?"
        )
        names = _spellings(tx, scope, place, text)
        return [each for name in names for (each,) in tx.all(sql, scope.tenant, name, limit)]

    runs = [*with_id("runs"), *(each for place in _RUN_NAMES for each in with_name(place))]
    if is_effect_key(text):
        runs += _with_effect_key(tx, scope, text.lower())
    cases = [*with_id("cases"), *with_name(_CASE_KEYS)]
    return Named(*(sorted(set(found), reverse=True)[:limit] for found in (runs, cases)))


def cases_with_key(
    tx: Transaction, scope: Scope, text: str, status: str | None, opened: tuple[int, int]
) -> list[tuple[int, str]]:
    """When each was opened, and its id, the newest first. The text may be an id too."""
    keyed = tx.among(
        "SELECT case_id FROM case_keys WHERE tenant = ? AND lower(value) IN ({})",
        (scope.tenant,),
        _spellings(tx, scope, _CASE_KEYS, text),
    )
    ids = {text, text.lower(), *(case_id for (case_id,) in keyed)}
    found = [
        (at, case_id)
        for _, case_id, at, stands in tx.fetch(_CASES, [(scope.tenant, each) for each in ids])
        if opened[0] <= at < opened[1] and status in (None, stands)
    ]
    return sorted(found, reverse=True)


def _spellings(tx: Transaction, scope: Scope, place: _Place, text: str) -> list[str]:
    """What the index may hold for this text. `name=value` stands for the value too.

    The index folds only ASCII. So each other letter is tried in both cases, and only the
    beginnings that the index has are followed up.
    """
    probe = (
        f"SELECT 1 FROM {place.table} WHERE tenant = ? AND lower({place.name}) BETWEEN ? AND ?"
        f" ORDER BY lower({place.name}) LIMIT 1"
    )
    found = []
    for name in filter(None, {text, text.partition("=")[2].strip()}):
        starts = [""]
        for letter in fold_ascii(name):
            cases = {letter} if letter.isascii() else {letter, letter.lower(), letter.upper()}
            starts = [start + fold_ascii(each) for start in starts for each in cases]
            if len(cases) > 1:
                starts = [
                    each
                    for each in starts
                    if tx.one(probe, scope.tenant, each, each + _LAST_CHARACTER)
                ]
        found += starts
    return found


def is_effect_key(text: str) -> bool:
    return bool(_EFFECT_KEY.fullmatch(text.lower()))


def _with_effect_key(tx: Transaction, scope: Scope, key: str) -> list[str]:
    if tx.is_encrypted:
        return read_for_effect_key(tx, scope, key, everywhere=False)
    found = tx.all(
        f"SELECT run_id FROM journal WHERE {_EFFECTS} AND substr(body, 85, 12) = ?"
        " AND substr(body, 85, 32) = ? AND tenant || '' = ?",
        *(key[:12].encode(), key.encode(), scope.tenant),
    )
    return [run_id for (run_id,) in found]


def read_for_effect_key(tx: Transaction, scope: Scope, key: str, *, everywhere: bool) -> list[str]:
    """No index sees into an encrypted store, so this reads the runs that need repair, or all."""
    among, start = "" if everywhere else f" AND status = '{RunStatus.NEEDS_REPAIR}'", (2**62, "")
    while runs := tx.all(
        f"SELECT created_at, id FROM runs WHERE tenant = ?{among} AND (created_at, id) < (?, ?)"
        " ORDER BY created_at DESC, id DESC LIMIT ?",
        *(scope.tenant, *start, _RUNS_A_READ),
    ):
        calls = tx.among(
            f"SELECT run_id, body FROM journal WHERE tenant = ? AND {_EFFECTS}"
            " AND body IS NOT NULL AND run_id IN ({})",
            (scope.tenant,),
            [run_id for _, run_id in runs],
        )
        for run_id, body in calls:
            if body and codec.parse(body, f"run {run_id}").get("key") == key.lower():
                return [run_id]
        start = runs[-1]
    return []
