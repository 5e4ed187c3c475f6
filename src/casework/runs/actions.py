"""How an operator's action on a run is declared, and performed.

An action is a method of `app.runs` that is marked with `@action`. The command line, the HTTP API,
the console and a run's history are all built from its signature, its docstring and that mark.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, NewType, TypeVar, Union, get_args, get_origin

from casework.db import Transaction
from casework.journal import rows
from casework.journal.records import OperatorRecord
from casework.journal.rows import RunRow
from casework.runs import control, exclusives, listing
from casework.runs.audit import Attribution, AuditStamp
from casework.runs.records import Run
from casework.session import AppSession, Scope

Method = TypeVar("Method", bound=Callable[..., Awaitable[Any]])
#: What an action does to a run, whose row is locked.
Rule = Callable[[Transaction, RunRow, AuditStamp], None]

#: A value of the limit that the action's argument `name` names. Its type depends on that limit.
LimitValue = NewType("LimitValue", object)


class Hint(NamedTuple):
    """What the doors need to know about a parameter, beyond its signature."""

    #: The type that they take, if it is not the annotated one.
    type: Any = None
    #: Whether they demand it, although it has a default.
    required: bool = False
    #: Its placeholder in the command's usage.
    metavar: str | None = None
    #: The command's flag that stands for `None`.
    none_flag: str | None = None


#: For the actions that give a verdict.
VERDICT_HINTS: dict[str, Any] = {
    "verdict": Hint(Literal["succeeded", "failed", "retry", "cancel"]),
    "reason": Hint(required=True),
}


class Parameter(NamedTuple):
    name: str
    help: str
    #: Without `None`.
    type: Any
    nullable: bool
    positional: bool
    required: bool
    default: Any
    hint: Hint


class Button(NamedTuple):
    """An action's place on a run's page in the console."""

    #: Given the run, and whether it has a call in doubt.
    shown: Callable[[Run, bool], Any]
    #: What to say afterwards, given the run as it is then.
    notice: Callable[[Run], str]
    primary: bool = False


@dataclass(frozen=True)
class Action:
    method: Callable[..., Awaitable[Any]]
    #: The kind of record that it leaves in the journal.
    record: type[OperatorRecord] | None = None
    #: A line about that record for the run's history, with the record's facts as placeholders.
    detail: str | None = None
    #: The scope that a token needs for it.
    scope: str = "operate"
    #: Its HTTP path below the run's, if that is not its name.
    path: str | None = None
    button: Button | None = None
    hints: Mapping[str, Hint] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.method.__name__

    @property
    def description(self) -> str:
        return (inspect.getdoc(self.method) or "").partition("\n\nArgs:")[0]

    @property
    def returns(self) -> Any:
        return inspect.signature(self.method).return_annotation

    @cached_property
    def parameters(self) -> list[Parameter]:
        """All but the run's id and any callback, which are not given as data."""
        documented = (inspect.getdoc(self.method) or "").partition("\n\nArgs:")[2]
        entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", documented, re.MULTILINE)
        helps = {name: " ".join(text.split()) for name, text in entries}
        return [
            _parameter(each, helps.get(each.name, ""), self.hints.get(each.name, Hint()))
            for each in inspect.signature(self.method).parameters.values()
            if each.name not in ("self", "id", "progress")
        ]


def _parameter(declared: inspect.Parameter, help: str, hint: Hint) -> Parameter:
    annotation = hint.type or declared.annotation
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else (annotation,)
    return Parameter(
        name=declared.name,
        help=help,
        type=reduce(or_, (member for member in members if member is not NoneType)),
        nullable=NoneType in members and not hint.required,
        positional=declared.kind is not declared.KEYWORD_ONLY,
        required=declared.default is declared.empty or hint.required,
        default=None if declared.default is declared.empty else declared.default,
        hint=hint,
    )


def action(
    record: type[OperatorRecord] | None = None,
    *,
    detail: str | None = None,
    scope: str = "operate",
    path: str | None = None,
    button: Button | None = None,
    **hints: Hint,
) -> Callable[[Method], Method]:
    """Marks a method as an action, and leaves it as it is. `hints` go by the parameter's name."""

    def mark(method: Method) -> Method:
        vars(method)["action"] = Action(method, record, detail, scope, path, button, hints)
        return method

    return mark


def declared_by(cls: type) -> list[Action]:
    return [each.action for each in vars(cls).values() if hasattr(each, "action")]


async def perform(
    session: AppSession, run_id: str, by: Attribution, rule: Rule, *, takes_name: bool = False
) -> Run:
    """Applies a rule to a run, or to its latest successor. It may take the exclusive name."""
    pending = False

    def apply(tx: Transaction, scope: Scope) -> Run:
        nonlocal pending
        if takes_name and (name := rows.get(tx, scope.tenant, run_id).exclusive):
            exclusives.guard(tx, scope.tenant, name)
        row = rows.lock_with_parent(tx, scope.tenant, run_id)
        if not row.flag:  # or a run that keeps restarting could hardly be caught
            row = rows.lock_latest(tx, scope.tenant, run_id)
        rule(tx, row, by.at(scope.now))
        pending = bool(row.cancel) and control.has_pending_cancel(tx, scope.tenant, row.id)
        return listing.get(tx, scope, row.id)

    run = await session.change(apply)
    while pending:
        pending = await session.change(
            lambda tx, scope: control.continue_cancel(tx, scope.tenant, run.id, scope.now)
        )
    return run


def keyword(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> Any:
    """A parameter for the command or the route that a door builds from an action."""
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)
