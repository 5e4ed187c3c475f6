"""Listing and counting cases."""

from datetime import timedelta
from typing import Any, Literal

from casework.cases import store
from casework.cases.deadlines.store import UNACKNOWLEDGED
from casework.cases.records import Case, CaseStatus, Census
from casework.db import Transaction
from casework.paging import Page, make_page, read_cursor
from casework.session import Scope

Order = Literal["newest", "id"]


def page(
    tx: Transaction, tenant: str, status: str | None, order: Order, limit: int, after: str | None
) -> Page[Case]:
    where, values = "tenant = ?", list[Any]([tenant])
    if status is not None:
        where, values = f"{where} AND status = ?", [*values, str(status)]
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
    cases = {case.id: case for case in store.complete(tx, tenant, found[:limit])}
    return make_page(
        found,
        limit,
        lambda columns: cases[columns[0]],
        lambda columns: [columns[0]] if order == "id" else [columns[-1], columns[0]],
    )


def census(tx: Transaction, scope: Scope) -> Census:
    count, opened = 0, []
    # Two ranges rather than a list of statuses: an unreadable one is not closed either.
    for side in "<>":
        [(cases, oldest)] = tx.all(
            f"SELECT count(*), min(opened_at) FROM cases WHERE tenant = ? AND status {side} ?",
            scope.tenant,
            str(CaseStatus.CLOSED),
        )
        count += cases
        opened += [oldest] if cases else []
    [(due,)] = tx.all(
        "SELECT count(*) FROM deadlines WHERE tenant = ? AND attention_at < ? AND due + 0 < ?",
        scope.tenant,
        scope.now,
        scope.now,
    )
    sql = f"SELECT count(*) FROM deadlines WHERE tenant = ? AND {UNACKNOWLEDGED}"
    [(breached,)] = tx.all(sql, scope.tenant)
    age = timedelta(microseconds=max(scope.now - min(opened), 0)) if opened else None
    return Census(count, age, due, breached)
