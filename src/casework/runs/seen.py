"""Refusing an action that was decided on a state which has changed since."""

from collections.abc import Sequence

from casework.db import Transaction
from casework.errors import Conflict
from casework.journal.rows import RunRow
from casework.runs import history
from casework.runs.actions import Action
from casework.runs.records import Intervention

_MOST_TOLD = 3


def require_seen(tx: Transaction, row: RunRow, seen: int, actions: Sequence[Action]) -> None:
    """`seen` is how many interventions the caller has read."""
    acts = history.interventions(tx, row, actions)
    if len(acts) != seen:
        news = "; ".join(map(_told, acts[seen:][-_MOST_TOLD:])) or "its history is another one"
        raise Conflict(
            f"run {row.id} has changed since you looked, and is {row.status}: {news}",
            run_id=row.id,
            expected=seen,
            actual=len(acts),
        )


def _told(act: Intervention) -> str:
    notes = ", ".join(filter(None, [act.detail, act.reason]))
    return f"{act.action.replace('_', ' ')} by {act.by}{f' ({notes})' if notes else ''}"
