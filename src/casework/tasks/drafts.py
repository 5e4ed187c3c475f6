"""A task that is about to be opened: its options, checked once for `tasks.open` and `ctx.ask`."""

from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any, TypedDict, Unpack

from casework import codec, subjects
from casework.cases import store as cases
from casework.clock import Duration, check_when
from casework.codec import fitting
from casework.db import Transaction
from casework.errors import Invalid
from casework.names import (
    MAX_APPROVERS,
    MAX_NOTE_BYTES,
    check_amount,
    check_choice,
    check_count,
    check_name,
    check_names,
    check_optional_name,
)
from casework.session import Scope
from casework.tasks import amending, rows, store
from casework.tasks.records import OnExpiry, Priority, TaskState
from casework.tasks.rows import TaskRow

#: Given the task's id and its evidence as the task is opened, it returns the evidence to keep.
Grounds = Callable[[Transaction, Scope, str, Any], Any]


class TaskOptions(TypedDict, total=False):
    kind: str
    evidence: Any
    confidence: float | None
    cost: Decimal | float | None
    roles: Iterable[str]
    exclude: Iterable[str]
    count: int
    amendable: bool
    priority: str
    due: datetime | Duration | None
    on_expiry: str
    escalate_to: Iterable[str]
    unattended: bool
    case: str | None
    subject: str | None


class Draft:
    grounds: Grounds | None = None

    def __init__(self, summary: str, proposal: Any, **options: Unpack[TaskOptions]) -> None:
        if unknown := options.keys() - TaskOptions.__optional_keys__:
            raise TypeError(f"a task has no option {min(unknown)!r}")
        self.kind = check_name(options.get("kind", "approval"), "the task's kind")
        self.proposal = codec.Snapshot(proposal, "the proposal")
        self.shape = fitting.shape_like(proposal)
        #: What is shown and amended. It may know more of the proposal than the identity does.
        self.tree, self.classes = self.proposal.tree, self.proposal.classes
        #: People who are excluded too, which is no part of the identity.
        self.starters: list[str] = []
        self._people = {
            "roles": check_names(options.get("roles", ()), "roles"),
            "exclude": check_names(options.get("exclude", ()), "exclude"),
            "escalate_to": check_names(options.get("escalate_to", ()), "escalate_to"),
        }
        self.count = check_count(options.get("count", 1), "count", 1, MAX_APPROVERS)
        self.amendable = options.get("amendable", True)
        if not isinstance(self.amendable, bool):
            raise Invalid(f"amendable must be True or False, not {self.amendable!r:.40}")
        self._priority = check_choice(options.get("priority", "normal"), Priority, "priority")
        self._on_expiry = check_choice(options.get("on_expiry", "deny"), OnExpiry, "on_expiry")
        self._due = None if (due := options.get("due")) is None else check_when(due, "due")
        self._case_id = check_optional_name(options.get("case"), "the case id")
        self._subject = check_optional_name(options.get("subject"), "the subject")
        self._check_expiry(unattended=options.get("unattended", False))
        confidence, cost = options.get("confidence"), options.get("cost")
        if confidence is not None and check_amount(confidence, "confidence") > 1:
            raise Invalid(f"confidence must be from 0 to 1, not {confidence}")
        self._content = {
            "summary": check_name(summary, "the summary", MAX_NOTE_BYTES),
            "evidence": codec.encode(options.get("evidence"), None, "the evidence"),
            "confidence": None if confidence is None else float(confidence),
            "cost": None if cost is None else str(check_amount(cost, "cost")),
        }

    def _check_expiry(self, *, unattended: bool) -> None:
        if self._on_expiry is not OnExpiry.DENY and self._due is None:
            raise Invalid(f"on_expiry='{self._on_expiry}' needs a due instant")
        if self._on_expiry is OnExpiry.PROCEED and unattended is not True:
            raise Invalid("on_expiry='proceed' approves with nobody looking: add unattended=True")
        if self._people["escalate_to"] and self._on_expiry is not OnExpiry.ESCALATE:
            raise Invalid("escalate_to has no effect without on_expiry='escalate'")

    @property
    def identity(self) -> dict[str, Any]:
        """What identifies the task to a replay. Wording and timing may change under a live run."""
        return {
            "kind": self.kind,
            "roles": sorted(self._people["roles"]),
            "exclude": sorted(self._people["exclude"]),
            "case": self._case_id,
            "proposal": codec.digest(codec.canonical(self.proposal.copy(), self.shape, "proposal")),
        } | self._counted

    @property
    def _counted(self) -> dict[str, int]:
        return {"count": self.count} if self.count > 1 else {}

    def bind_to(self, digest: str) -> None:
        """Makes it the approval of one call's arguments, which nobody can amend."""
        self._content["bound"] = digest

    def judge(self, verdict: dict[str, Any]) -> dict[str, Any]:
        """The verdict as its run can take it. Raises `Invalid` with the cause if it cannot."""
        if "amendment" not in verdict:
            return verdict
        known = amending.loaded(verdict["amendment"]) | self.classes
        return {**verdict, "amendment": amending.amend(self.tree, verdict["amendment"], known)}

    def amended(self, tree: Any) -> Any:
        """The value of an amendment that has been judged. No validator runs."""
        shape, known = amending.shape_of(self.tree, self.classes), amending.loaded(tree)
        return codec.rebuild(tree, shape, known | self.classes, amending.WHAT, loose=False)

    def open(self, tx: Transaction, scope: Scope, task_id: str) -> TaskRow:
        if self._case_id is not None:
            cases.require(tx, scope.tenant, self._case_id)
        described = amending.describe(self.tree, self.classes)
        content = {**self._content, **self._counted, "proposal": self.tree, "type": described}
        if self.grounds:
            given = codec.plain(content["evidence"], "the evidence")
            found = self.grounds(tx, scope, task_id, given)
            content["evidence"] = codec.encode(found, None, "the evidence")
        starters = self.starters
        if self.count > 1 and scope.run_id:
            sql = "SELECT started_by FROM runs WHERE tenant = ? AND id = ?"
            starters = [*filter(None, tx.all(sql, scope.tenant, scope.run_id)[0]), *starters]
        excluded = list(dict.fromkeys([*self._people["exclude"], *starters]))
        row = TaskRow(
            position=0,
            tenant=scope.tenant,
            id=task_id,
            kind=self.kind,
            content=codec.dump(content, "the task"),
            audience=codec.dump({**self._people, "exclude": excluded}).decode(),
            rank=list(Priority).index(self._priority),
            on_expiry=str(self._on_expiry),
            case_id=self._case_id or scope.case_id,
            run_id=scope.run_id,
            opened_at=scope.now,
            due=self._due(scope.now) if self._due else None,
            state=str(TaskState.OPEN),
            amendable=int(self.amendable),
        )
        rows.insert(tx, row)
        subjects.link(
            tx, scope.tenant, "task", task_id, self._subject or scope.subject, made_by=scope.run
        )
        if scope.run and self._subject:
            subjects.note_copy(tx, scope.tenant, scope.run, "task", task_id)
        if scope.run and self._case_id:
            subjects.note_copy(tx, scope.tenant, scope.run, "case", self._case_id)
        store.log(tx, scope, row, "opened")
        return row
