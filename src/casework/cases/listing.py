"""Listing and counting cases."""

from datetime import timedelta
from typing import Any, Literal

from casework.cases import store
from casework.cases.deadlines.store import UNACKNOWLEDGED
from casework.cases.records import Case, CaseStatus, Census
from casework.db import Transaction
from casework.paging import HIGHEST, LOWEST, Page, make_page, read_cursor
from casework.session import Scope

Order = Literal["newest", "id"]

_EVER = LOWEST, HIGHEST


def _where(tenant: str, status: str | None, opened: tuple[int, int]) -> tuple[str, list[Any]]:
    where, values = "tenant = ?", list[Any]([tenant])
    if status is not None:
        where, values = f"{where} AND status = ?", [*values, str(status)]
    if opened != _EVER:
        where, values = f"{where} AND opened_at >= ? AND opened_at < ?", [*values, *opened]
    return where, values


def count(tx: Transaction, tenant: str, status: str | None, opened: tuple[int, int]) -> int:
    where, values = _where(tenant, status, opened)
    return int(tx.all(f"SELECT count(*) FROM cases WHERE {where}", *values)[0][0])


def count_breaches(tx: Transaction, scope: Scope) -> int:
    sql = f"SELECT count(*) FROM deadlines WHERE tenant = ? AND {UNACKNOWLEDGED}"
    return int(tx.all(sql, scope.tenant)[0][0])


def page(
    tx: Transaction,
    scope: Scope,
    status: str | None,
    order: Order,
    limit: int,
    after: str | None,
    opened: tuple[int, int] = _EVER,
) -> Page[Case]:
    where, values = _where(scope.tenant, status, opened)
    if after is not None and order == "id":
        where, values = f"{where} AND id > ?", values + read_cursor(after, str)
    elif after is not None:
        where, values = (
            f"{where} AND (opened_at, id) < (?, ?)",
            values + read_cursor(after, int, str),
        )
    sorting = "id" if order == "id" else "opened_at DESC, id DESC"
    sql = f"SELECT {store.COLUMNS} FROM cases WHERE {where} ORDER BY {sorting} LIMIT ?"
    found = tx.all(sql, *values, limit + 1)
    whole = store.complete(tx, scope.tenant, found[:limit], with_runs=store.lists_runs(scope))
    cases = {case.id: case for case in whole}
    return make_page(
        found,
        limit,
        lambda columns: cases[columns[0]],
        lambda columns: [columns[0]] if order == "id" else [columns[-1], columns[0]],
    )


def census(tx: Transaction, scope: Scope) -> Census:
    unclosed, opened = 0, []
    # Two ranges rather than a list of statuses: an unreadable one is not closed either.
    for side in "<>":
        [(cases, oldest)] = tx.all(
            f"SELECT count(*), min(opened_at) FROM cases WHERE tenant = ? AND status {side} ?",
            scope.tenant,
            str(CaseStatus.CLOSED),
        )
        unclosed += cases
        opened += [oldest] if cases else []
    [(due,)] = tx.all(
        "SELECT count(*) FROM deadlines WHERE tenant = ? AND attention_at < ? AND due + 0 < ?",
        scope.tenant,
        scope.now,
        scope.now,
    )
    age = timedelta(microseconds=max(scope.now - min(opened), 0)) if opened else None
    return Census(unclosed, age, due, count_breaches(tx, scope))
