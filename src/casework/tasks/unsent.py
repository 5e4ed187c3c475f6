"""What a person has typed into a task's form and not sent. It is part of the task's content."""

from dataclasses import replace

from casework import codec
from casework.db import Transaction
from casework.session import Scope
from casework.tasks import rows


def read(tx: Transaction, scope: Scope, task_id: str, person: str) -> dict[str, str]:
    row = rows.get(tx, scope.tenant, task_id)
    return dict(codec.parse(row.content, row.name).get("unsent", {}).get(person, ()))


def keep(tx: Transaction, scope: Scope, task_id: str, person: str, typed: dict[str, str]) -> None:
    """Replaces what was kept for this person. A task that has ended takes nothing new."""
    row = rows.get(tx, scope.tenant, task_id, "FOR UPDATE")
    content = codec.parse(row.content, row.name)
    kept = content.pop("unsent", {})
    had = kept.pop(person, None)
    if typed and row.is_pending:
        kept[person] = list(map(list, typed.items()))
    if kept.get(person) != had:
        content |= {"unsent": kept} if kept else {}
        rows.save_terms(tx, replace(row, content=codec.dump(content)))
