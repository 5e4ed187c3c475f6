"""Counters of what a tree of runs has used. A tally is locked after the runs that change it."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from casework.db import Table, Transaction
from casework.errors import Denied, Invalid
from casework.journal.rows import RunRow
from casework.journal.terms import USUAL, Terms

#: The limits that a tally holds, and their columns.
BOUNDS = {
    "descendants": "max_descendants",
    "tree_attempts": "max_attempts",
    "tree_spend": "max_spend",
}


class _Tally(Struct):
    tenant: str
    run_id: str
    descendants: int = 0
    attempts: int = 0
    spent: str = "0"
    max_descendants: int | None = USUAL.descendants
    max_attempts: int | None = None
    max_spend: str | None = None


_TALLIES = Table("tallies", _Tally.__struct_fields__, key=2)


def begin(tx: Transaction, tenant: str, run_id: str, limits: Mapping[str, Any]) -> None:
    tally = _Tally(tenant, run_id, 0, 0, "0", *(limits.get(name) for name in BOUNDS))
    tx.insert(_TALLIES, astuple(tally))


def _lock(tx: Transaction, tenant: str, trees: Iterable[str]) -> Iterator[_Tally]:
    for run_id in trees:
        if ("tally", tenant, run_id) not in tx.locked:
            found = tx.fetch(_TALLIES, [(tenant, run_id)], "FOR UPDATE")
            tx.locked["tally", tenant, run_id] = _Tally(*found[0] if found else (tenant, run_id))
            if not found:  # a root with the usual limits gets its tally with its first child
                tx.insert(_TALLIES, astuple(_Tally(tenant, run_id)))
        yield tx.locked["tally", tenant, run_id]


def _save(tx: Transaction, tally: _Tally) -> None:
    tx.update(_TALLIES, astuple(tally))


def bounds(tx: Transaction, tenant: str, trees: Iterable[str]) -> list[dict[str, Any]]:
    found = (_Tally(*each) for each in tx.fetch(_TALLIES, [(tenant, run_id) for run_id in trees]))
    return [{name: getattr(tally, column) for name, column in BOUNDS.items()} for tally in found]


def count_child(tx: Transaction, parent: RunRow, terms: Terms) -> Terms:
    """Counts a new child and returns its limits. Raises `Denied`, having counted nothing."""
    if terms.depth == 0:
        raise Denied(f"run {parent.id} is as deep as its limit allows", limit="depth")
    trees = terms.trees or (parent.id,)
    counting = list(_lock(tx, parent.tenant, trees))
    for tally in counting:
        if tally.max_descendants is not None and tally.descendants >= tally.max_descendants:
            problem = (
                f"run {tally.run_id} has {tally.descendants:,} descendants, which is its limit"
            )
            raise Denied(problem, limit="descendants")
    for tally in counting:
        tally.descendants += 1
        _save(tx, tally)
    # A child started after a cancel compensates, which a passed deadline must not prevent.
    deadline = None if parent.cancel else terms.deadline
    return terms._replace(depth=terms.depth - 1, trees=trees, deadline=deadline)


def spent_limit(tx: Transaction, tenant: str, trees: Iterable[str]) -> str | None:
    for tally in _lock(tx, tenant, trees):
        if tally.max_attempts is not None and tally.attempts >= tally.max_attempts:
            return "tree_attempts"
        if tally.max_spend is not None and Decimal(tally.spent) >= Decimal(tally.max_spend):
            return "tree_spend"
    return None


def spend_left(tx: Transaction, tenant: str, trees: Iterable[str]) -> Decimal:
    """Under the tightest of the trees' limits on spend."""
    found = (_Tally(*each) for each in tx.fetch(_TALLIES, [(tenant, run_id) for run_id in trees]))
    left = (Decimal(each.max_spend) - Decimal(each.spent) for each in found if each.max_spend)
    return min(left, default=Decimal("Infinity"))


def add(tx: Transaction, tenant: str, trees: Iterable[str], attempts: int, spent: str) -> None:
    for tally in _lock(tx, tenant, trees):
        tally.attempts += attempts
        tally.spent = str(Decimal(tally.spent) + Decimal(spent))
        _save(tx, tally)


def hand_on(tx: Transaction, old: RunRow, new_id: str, terms: Terms) -> Terms:
    """Gives a successor its own tally, which carries over only the amount spent."""
    for columns in tx.fetch(_TALLIES, [(old.tenant, old.id)] if old.id in terms.trees else []):
        tally = _Tally(*columns)
        tally.run_id, tally.descendants, tally.attempts = new_id, 0, 0
        tx.insert(_TALLIES, astuple(tally))
    return terms._replace(trees=tuple(new_id if each == old.id else each for each in terms.trees))


def raise_bound(tx: Transaction, row: RunRow, terms: Terms, name: str, new: Any) -> None:
    counting = list(_lock(tx, row.tenant, terms.trees or (row.id,)))
    bounding = [each for each in counting if getattr(each, BOUNDS[name]) is not None]
    tightest = min(bounding, key=lambda each: Decimal(getattr(each, BOUNDS[name])))
    if tightest.run_id != row.id:
        problem = f"the limit {name} was set on run {tightest.run_id}: raise it there"
        raise Invalid(problem, run_id=tightest.run_id)
    setattr(tightest, BOUNDS[name], new)
    _save(tx, tightest)
