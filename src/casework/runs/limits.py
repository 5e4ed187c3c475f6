"""Setting, inheriting, spending and raising a run's limits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from datetime import datetime
from decimal import Decimal
from typing import Any

from casework.clock import Duration, check_when, to_datetime
from casework.db import Transaction
from casework.errors import Conflict, Invalid
from casework.journal import ledger, mailbox, rows
from casework.journal.records import Limited
from casework.journal.rows import RunRow
from casework.journal.terms import CEILINGS, USUAL, Terms
from casework.names import check_amount, check_choice, check_count
from casework.runs import control, tallies
from casework.runs.audit import AuditStamp

_COUNTS = {
    "attempts": (0, 10**12),
    "concurrency": (1, 10_000),
    "depth": (0, 1000),
    "descendants": (0, 10**12),
    "tree_attempts": (0, 10**12),
}
_AMOUNTS = ("spend", "tree_spend")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a run may use. `None` leaves a limit at its default, or for a child as its parent's.

    A limit on attempts or spend pauses the run, with all its work kept, until
    `app.runs.raise_limit` gives it more.

    Args:
        deadline: An instant, or a duration from the start. The run is then cancelled, and fails.
        attempts: Attempts of the run's own calls, 1,000,000 by default.
        concurrency: Steps and effects at once, 100 by default. Further calls wait.
        depth: Levels of descendants, 8 by default. Past it, `ctx.child` raises `Denied`.
        descendants: Descendants in all, 100,000 by default. Likewise.
        spend: What its attempts and finished children may spend, in your own unit.
        ceiling: `"mutating"` (the default) allows effects, `"read_only"` only steps, and `"none"`
            not even those. A call above it raises `Denied`.
        tree_attempts: Attempts of the run and all its descendants together.
        tree_spend: Their spend together.

    Raises:
        Invalid: A limit is out of range.
    """

    deadline: datetime | Duration | None = None
    attempts: int | None = None
    concurrency: int | None = None
    depth: int | None = None
    descendants: int | None = None
    spend: Decimal | float | None = None
    ceiling: str | None = None
    tree_attempts: int | None = None
    tree_spend: Decimal | float | None = None

    def __post_init__(self) -> None:
        _given(self, 0)


NAMES = tuple(field.name for field in fields(Limits))


def check_limits(limits: Limits | None) -> Limits | None:
    if limits is not None and not isinstance(limits, Limits):
        raise Invalid(f"limits must be a Limits(...), not {type(limits).__name__}")
    return limits


def _stored(name: str, value: Any, now: int) -> Any:
    what = f"the limit {name}"
    if name in _COUNTS:
        return check_count(value, what, *_COUNTS[name])
    if name in _AMOUNTS:
        return str(check_amount(value, what))
    if name == "ceiling":
        return check_choice(value, CEILINGS, "the ceiling")
    return check_when(value, "the deadline")(now)


def _given(limits: Limits, now: int) -> dict[str, Any]:
    named = ((name, getattr(limits, name)) for name in NAMES)
    return {name: _stored(name, value, now) for name, value in named if value is not None}


def _size(name: str) -> Callable[[Any], Any]:
    return CEILINGS.index if name == "ceiling" else Decimal


def _tightest(wishes: Iterable[dict[str, Any]]) -> dict[str, Any]:
    tightest: dict[str, Any] = {}
    for wish in wishes:
        for name, value in wish.items():
            if value is not None and name != "trees":
                tightest[name] = min(value, tightest.get(name, value), key=_size(name))
    return tightest


def settle(
    tx: Transaction, row: RunRow, wishes: Iterable[Limits | None], inherited: Terms | None
) -> Terms:
    """Works out a new run's limits: the tightest of those requested and those inherited."""
    own = _tightest(_given(wish, row.created_at) for wish in wishes if wish)
    if not own:
        return inherited or USUAL
    trees = inherited.trees if inherited else ()
    terms = Terms(**_tightest([own, inherited._asdict() if inherited else {}]))
    if own.keys() & tallies.BOUNDS.keys():
        bounds = own if inherited else {"descendants": terms.descendants, **own}
        tallies.begin(tx, row.tenant, row.id, bounds)
        trees = (*trees, row.id)
    return terms._replace(trees=trees)


def _in_force(tx: Transaction, row: RunRow) -> Terms:
    terms = ledger.load(tx, row, payloads=False)[0].terms
    return terms._replace(**_tightest(tallies.bounds(tx, row.tenant, terms.trees or (row.id,))))


def _shown(name: str, stored: Any) -> Any:
    if stored is not None and name == "deadline":
        return to_datetime(stored)
    return Decimal(stored) if stored is not None and name in _AMOUNTS else stored


def of_run(tx: Transaction, row: RunRow) -> Limits:
    terms = _in_force(tx, row)
    return Limits(**{name: _shown(name, getattr(terms, name)) for name in NAMES})


def set_on(tx: Transaction, row: RunRow, name: str) -> str:
    """The run on which a limit must be raised: for a tree's, the one that has the tightest."""
    trees = _in_force(tx, row).trees if name in tallies.BOUNDS else ()
    bounds = [
        (Decimal(bound[name]), place)
        for place, run_id in enumerate(trees)
        for bound in tallies.bounds(tx, row.tenant, [run_id])
        if bound[name] is not None
    ]
    return trees[min(bounds)[1]] if bounds else row.id


def exhaust(tx: Transaction, row: RunRow, now: int, name: str) -> None:
    """Pauses a run that would go past a limit with its next attempt."""
    if not row.paused_by:
        control.pause(tx, row, AuditStamp(f"its limit on {name}", "raise the limit to go on", now))
        row.exhausted = name
        rows.save(tx, row)


def raise_limit(
    tx: Transaction, row: RunRow, stamp: AuditStamp, name: str, old: Any, new: Any
) -> None:
    control.require_live(row, "given a higher limit")
    size, terms = _size(name), _in_force(tx, row)
    old, new = _stored(name, old, stamp.now), _stored(name, new, stamp.now)
    if size(new) <= size(old):
        raise Invalid(f"a limit can only be raised, and {_shown(name, new)} is not higher")
    current = getattr(terms, name)
    if current is not None and size(current) == size(new):
        return
    if current is None or size(current) != size(old):
        raise Conflict(
            f"the limit {name} of run {row.id} is {_shown(name, current)}, not {_shown(name, old)}",
            expected=_shown(name, old),
            actual=_shown(name, current),
        )
    if name in tallies.BOUNDS:
        tallies.raise_bound(tx, row, terms, name, new)
    elif row.parent_id is not None and name in ("ceiling", "deadline"):
        above = getattr(_in_force(tx, rows.get(tx, row.tenant, row.parent_id)), name)
        if above is not None and size(new) > size(above):
            raise Invalid(f"a child cannot go past its parent's {name}: raise that one first")
    mailbox.post(tx, row, stamp.record(Limited, limit=name, old=old, new=new))
    # A run is paused under the tally's lock, which this holds, so none can be missed.
    below = control.exhausted_descendants(tx, row, name) if name in tallies.BOUNDS else []
    for each in [row, *below]:
        if each.exhausted == name:
            control.resume(tx, each, stamp)
