"""A task's row. Its expiry and escalation apply by the clock, even before a sweep."""

from dataclasses import dataclass, fields, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

from casework import codec
from casework.clock import to_datetime
from casework.db import Transaction
from casework.db.transaction import Row, marks
from casework.errors import Corrupt, NotFound
from casework.tasks.records import Actor, Decision, OnExpiry, Priority, Task, TaskState

PENDING = (TaskState.OPEN, TaskState.CLAIMED, TaskState.ESCALATED)
UNDATED = 2**62
#: Stands for an escalation that is due and not yet written.
UNRECORDED = 0


@dataclass(frozen=True)
class TaskRow:
    position: int
    tenant: str
    id: str
    kind: str
    content: bytes
    audience: str
    rank: int
    on_expiry: str
    case_id: str | None
    run_id: str | None
    opened_at: int
    due: int | None
    state: str
    holder: str | None = None
    escalation: int | None = None
    decision: bytes | None = None
    amendable: int = 1

    @property
    def name(self) -> str:
        return f"task {self.id}"

    @property
    def is_pending(self) -> bool:
        return self.state in PENDING

    @property
    def current_due(self) -> int | None:
        return self.due if self.escalation is None else None

    @cached_property
    def people(self) -> dict[str, list[str]]:
        found = codec.typed(self.audience, dict[str, list[str]], self.name)
        if found.keys() - {"approvers"} != {"roles", "exclude", "escalate_to"}:
            raise Corrupt(f"{self.name} has an unreadable audience", row=self.name)
        return found

    @property
    def roles(self) -> tuple[str, ...]:
        roles = self.people["roles"]
        if roles and self.escalation is not None:  # with none it is anyone's, and must stay so
            roles = roles + self.people["escalate_to"]
        return tuple(dict.fromkeys(roles))

    @property
    def approvers(self) -> tuple[str, ...]:
        """Of a task that needs several."""
        return tuple(self.people.get("approvers", ()))

    def excludes(self, actor: Actor) -> bool:
        return actor.name in self.people["exclude"]

    def suits(self, actor: Actor) -> bool:
        return not self.roles or not set(self.roles).isdisjoint(actor.roles)

    def as_of(self, now: int) -> "TaskRow":
        due = self.current_due
        if not self.is_pending or due is None or now < due:
            return self
        if self.on_expiry == OnExpiry.ESCALATE:
            return replace(self, state=TaskState.ESCALATED, holder=None, escalation=UNRECORDED)
        verdict = {"approved": self.on_expiry == OnExpiry.PROCEED, "by": None, "reason": None}
        decision = codec.dump({**verdict, "at": due})
        return replace(self, state=TaskState.EXPIRED, holder=None, decision=decision)


_NAMES = [field.name for field in fields(TaskRow)]
COLUMNS = ", ".join(_NAMES)
_STATES, _EXPIRIES, _RANKS = frozenset(TaskState), frozenset(OnExpiry), range(len(Priority))


def from_columns(columns: Row) -> TaskRow:
    row = TaskRow(*columns)
    known = row.state in _STATES and row.on_expiry in _EXPIRIES
    if not known or row.rank not in _RANKS or type(row.due) not in (int, type(None)):
        raise Corrupt(f"{row.name} is unreadable", row=row.name)
    return row


def get(tx: Transaction, tenant: str, task_id: str, lock: str = "") -> TaskRow:
    sql = f"SELECT {COLUMNS} FROM tasks WHERE tenant = ? AND id = ? {lock}"
    if found := tx.one(sql, tenant, task_id):
        return from_columns(found)
    raise NotFound(f"there is no task {task_id!r}", what="task", id=task_id)


def _schedule(row: TaskRow) -> tuple[int | None, int | None]:
    if not row.is_pending:
        return None, None
    return UNDATED if row.current_due is None else row.current_due, row.current_due


def insert(tx: Transaction, row: TaskRow) -> None:
    values = (*(getattr(row, name) for name in _NAMES[1:]), *_schedule(row))
    columns = ", ".join([*_NAMES[1:], "queue_due", "sweep_at"])
    tx.execute(f"INSERT INTO tasks ({columns}) VALUES ({marks(values)})", *values)


def save(tx: Transaction, row: TaskRow) -> None:
    tx.execute(
        "UPDATE tasks SET state = ?, holder = ?, escalation = ?, decision = ?, queue_due = ?,"
        " sweep_at = ? WHERE position = ?",
        *(str(row.state), row.holder, row.escalation, row.decision, *_schedule(row), row.position),
    )


def save_terms(tx: Transaction, row: TaskRow) -> None:
    sql = "UPDATE tasks SET content = ?, audience = ?, on_expiry = ? WHERE position = ?"
    tx.execute(sql, row.content, row.audience, str(row.on_expiry), row.position)


def decision_of(task_id: str, verdict: dict[str, Any], proposal: Any) -> Decision[Any]:
    return Decision(
        task_id=task_id,
        approved=verdict["approved"],
        proposal=proposal,
        amended="amendment" in verdict,
        by=verdict["by"],
        reason=verdict["reason"],
        expired=verdict["by"] is None,
        at=to_datetime(verdict["at"]),
        approvers=tuple(verdict.get("approvers", ())),
    )


def describe(row: TaskRow) -> Task:
    content, decision = codec.parse(row.content, row.name), None
    try:
        if row.decision is not None:
            verdict = codec.parse(row.decision, row.name)
            outcome = codec.plain(verdict.get("amendment", content["proposal"]), row.name)
            decision = decision_of(row.id, verdict, outcome)
        shown = (
            content.get("amendment", content["proposal"]) if row.is_pending else content["proposal"]
        )
        return Task(
            id=row.id,
            kind=row.kind,
            summary=content["summary"],
            proposal=codec.plain(shown, row.name),
            evidence=codec.plain(content["evidence"], row.name),
            confidence=content["confidence"],
            cost=None if content["cost"] is None else Decimal(content["cost"]),
            roles=row.roles,
            exclude=tuple(row.people["exclude"]),
            priority=list(Priority)[row.rank],
            due=None if row.current_due is None else to_datetime(row.current_due),
            on_expiry=OnExpiry(row.on_expiry),
            escalate_to=tuple(row.people["escalate_to"]),
            case_id=row.case_id,
            run_id=row.run_id,
            opened_at=to_datetime(row.opened_at),
            state=TaskState(row.state),
            holder=row.holder,
            decision=decision,
            amendable="answer" in content
            or (bool(row.amendable) and content["proposal"] is not None and "bound" not in content),
            answer_schema=content.get("answer", {}).get("schema"),
            refusal=content.get("refusal") if row.is_pending else None,
            count=content.get("count", 1),
            approvers=row.approvers if row.is_pending else (),
            revision=content.get("revision", 0),
            remarks=tuple(map(tuple, content.get("remarks", ()))),
        )
    except (LookupError, TypeError, AttributeError, ArithmeticError):
        raise Corrupt(f"{row.name} is unreadable", row=row.name) from None
