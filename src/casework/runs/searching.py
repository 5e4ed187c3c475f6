"""Finding runs and cases by a whole name that a person has been given, in any letter case."""

from typing import NamedTuple

from casework.db import Transaction
from casework.journal.rows import RunStatus
from casework.session import Scope

_RUNS_A_READ = 500
# An effect's key follows its digest, at the start of the payload.
_KEY_WITHIN = 160

_RUN_NAMES = [
    ("run_keys", "run_id", "key"),
    ("run_tags", "run_id", "value"),
    ("external_ids", "run_id", "external_id"),
]


class Named(NamedTuple):
    runs: list[str]
    cases: list[str]


def named(tx: Transaction, scope: Scope, text: str, limit: int) -> Named:
    """By id, key, tag, external id or a case's key, up to `limit` of each.

    `name=value` looks for the value too.
    """
    # The databases fold only ASCII, so the usual spellings of other letters are tried as well.
    values = filter(None, {text, text.partition("=")[2].strip()})
    spellings = {spell(each) for each in values for spell in (str, str.lower, str.upper, str.title)}
    if text.isascii():
        spellings = {each.lower() for each in spellings}

    def ids(table: str, wanted: str, column: str) -> list[str]:
        match = f"{column} = lower(?)" if column == "id" else f"lower({column}) = lower(?)"
        sql = f"SELECT {wanted} FROM {table} WHERE tenant = ? AND {match} ORDER BY 1 DESC LIMIT ?"
        return [each for name in spellings for (each,) in tx.all(sql, scope.tenant, name, limit)]

    runs = [each for place in [("runs", "id", "id"), *_RUN_NAMES] for each in ids(*place)]
    cases = [*ids("cases", "id", "id"), *ids("case_keys", "case_id", "value")]
    return Named(*(sorted(set(found), reverse=True)[:limit] for found in (runs, cases)))


def with_effect_key(tx: Transaction, scope: Scope, key: str, *, everywhere: bool) -> list[str]:
    """No index holds effects' keys, so this reads the runs that need repair, or else all."""
    wanted, start = f'"{key.lower()}"'.encode(errors="replace"), (2**62, "")
    among = "" if everywhere else f" AND status = '{RunStatus.NEEDS_REPAIR}'"
    # A part of an encrypted payload cannot be read.
    body = "body" if tx.is_encrypted else f"substr(body, 1, {_KEY_WITHIN})"
    while runs := tx.all(
        f"SELECT created_at, id FROM runs WHERE tenant = ?{among} AND (created_at, id) < (?, ?)"
        " ORDER BY created_at DESC, id DESC LIMIT ?",
        *(scope.tenant, *start, _RUNS_A_READ),
    ):
        calls = tx.among(
            f"SELECT run_id, {body} FROM journal"
            " WHERE tenant = ? AND kind = 'called' AND body IS NOT NULL AND run_id IN ({})",
            (scope.tenant,),
            [run_id for _, run_id in runs],
        )
        if found := [run_id for run_id, data in calls if wanted in bytes(data[:_KEY_WITHIN])]:
            return found[:1]
        start = runs[-1]
    return []
