"""`casework tasks`."""

from typing import Annotated, Any, Literal

import typer

from casework.cli import group, options
from casework.cli.commands import Invocation, command
from casework.cli.options import ActorName, After, By, Limit, Reason, Roles
from casework.cli.output import inline, shown
from casework.codec import values
from casework.runs.audit import Attribution
from casework.tasks.records import Actor, Task

commands = group("tasks")


def _text(metavar: str, summary: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=summary)


TaskId = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]


@command(commands, "list")
async def list_tasks(
    cli: Invocation,
    actor: Annotated[str | None, _text("NAME", "Only what this person may decide now.")] = None,
    roles: Roles = None,
    state: Annotated[
        str | None,
        _text("NAME", "open, claimed, escalated, decided, expired or cancelled; or pending."),
    ] = None,
    run: Annotated[str | None, _text("RUN", "All tasks of this run.", "--run")] = None,
    case: Annotated[str | None, _text("ID", "All tasks of this case.")] = None,
    limit: Limit = 100,
    after: After = None,
) -> None:
    """List pending tasks by priority, due instant and age.

    A pipe gets the id, state, priority, due instant, holder and summary.
    """
    if roles and actor is None:
        raise typer.BadParameter("--role needs --actor")
    person = None if actor is None else Actor(actor, roles or ())
    page = await cli.app.tasks.list(
        actor=person, run=run, case=case, state=state, limit=limit, after=after
    )
    cli.out.page(
        page,
        {
            "id": lambda task: task.id,
            "state": lambda task: task.state,
            "priority": lambda task: task.priority,
            "due": lambda task: task.due,
            "holder": lambda task: task.holder,
            "summary": lambda task: task.summary,
        },
        empty="No tasks.",
    )


@command(commands)
async def show(cli: Invocation, id: TaskId) -> None:
    """Show a task in full, and who did what to it."""
    task, history = await cli.app.tasks.get(id), await cli.app.tasks.history(id)
    if cli.out.as_json:
        cli.out.json({**values.fields(task), "history": history})
        return
    decision = task.decision
    cli.out.facts(
        {
            "task": task.id,
            "kind": task.kind,
            "summary": task.summary,
            "proposal": None if task.proposal is None else inline(task.proposal),
            "evidence": None if task.evidence is None else inline(task.evidence),
            "confidence": task.confidence,
            "cost": task.cost,
            "roles": ", ".join(task.roles) or "anyone",
            "excluded": ", ".join(task.exclude) or None,
            "approvals": _approvals(task),
            "remarks": "; ".join(map(": ".join, task.remarks)) or None,
            "revision": task.revision if task.count > 1 else None,
            "priority": task.priority,
            "due": task.due and f"{shown(task.due)}, then {task.on_expiry}",
            "case": task.case_id,
            "run": task.run_id,
            "state": task.state,
            "holder": task.holder,
            "refusal": task.refusal,
            "decision": _verdict(task),
            "reason": None if decision is None else decision.reason,
            "amendment": inline(decision.proposal)
            if decision is not None and decision.amended
            else None,
        }
    )
    if history:
        cli.out.text()
        rows = [[shown(each.at), each.action, each.by, each.displaced] for each in history]
        cli.out.table(rows, header=["time", "action", "by", "displaced"])


@command(commands, "open", creates=True)
async def open_task(
    cli: Invocation,
    summary: Annotated[str, typer.Argument(metavar="SUMMARY", help="The question.")],
    proposal: Annotated[Any, options.json_value("What is to be approved.")] = None,
    roles: Annotated[
        list[str] | None, _text("NAME", "Who may decide. Repeat it. Else anyone.", "--role")
    ] = None,
    exclude: Annotated[list[str] | None, _text("NAME", "A person who may not. Repeat it.")] = None,
    count: Annotated[int, _text("N", "How many different people must approve.")] = 1,
    amendable: Annotated[bool, typer.Option(help="Whether they may change the proposal.")] = True,
    priority: Annotated[str, _text("NAME", "low, normal, high or urgent.")] = "normal",
    due: Annotated[Any, options.when("When it expires, as a denial.")] = None,
    escalate_to: Annotated[
        list[str] | None, _text("ROLE", "At --due, add this role in place of expiring. Repeat it.")
    ] = None,
    case: Annotated[str | None, _text("ID", "The case that it belongs to.")] = None,
    subject: options.Subject = None,
) -> None:
    """Open a task and print its id."""
    if escalate_to and due is None:
        raise typer.BadParameter("--escalate-to needs --due")
    task = await cli.app.tasks.open(
        summary,
        proposal=proposal,
        roles=roles or (),
        exclude=exclude or (),
        count=count,
        amendable=amendable,
        priority=priority,
        due=due,
        on_expiry="escalate" if escalate_to else "deny",
        escalate_to=escalate_to or (),
        case=case,
        subject=subject,
    )
    cli.out.answer(task.id, task)


@command(commands)
async def claim(cli: Invocation, id: TaskId, actor: ActorName, roles: Roles = None) -> None:
    """Hold a task, so that nobody else decides it."""
    _report(cli, await cli.app.tasks.claim(id, Actor(actor, roles or ())))


@command(commands)
async def release(cli: Invocation, id: TaskId, actor: ActorName, roles: Roles = None) -> None:
    """Put a task that you hold back in the queue."""
    _report(cli, await cli.app.tasks.release(id, Actor(actor, roles or ())))


@command(commands)
async def take_over(
    cli: Invocation,
    id: TaskId,
    actor: ActorName,
    holder: Annotated[str, _text("NAME", "Who holds it. It fails if that has changed.")],
    roles: Roles = None,
) -> None:
    """Take a task from its holder."""
    _report(cli, await cli.app.tasks.take_over(id, Actor(actor, roles or ()), holder=holder))


@command(commands)
async def decide(
    cli: Invocation,
    id: TaskId,
    verdict: Annotated[
        Literal["approve", "deny"], typer.Argument(metavar="VERDICT", help="approve or deny.")
    ],
    actor: ActorName,
    roles: Roles = None,
    reason: Reason = None,
    amendment: Annotated[Any, options.json_value("Patches a model; replaces all else.")] = None,
    revision: Annotated[
        int, _text("N", "The revision that you read, if another approver has amended it.")
    ] = 0,
) -> None:
    """Decide a task for good, and wake the run that asked."""
    task = await cli.app.tasks.decide(
        id,
        Actor(actor, roles or ()),
        approved=verdict == "approve",
        reason=reason,
        amendment=amendment,
        revision=revision,
    )
    _report(cli, task)


@command(commands)
async def cancel(cli: Invocation, id: TaskId, by: By = None) -> None:
    """Withdraw a task.

    A run that waits for the answer gets NotPending.
    """
    _report(cli, await cli.app.tasks.cancel(id, by=Attribution.of(by, None).by))


@command(commands)
async def backlog(cli: Invocation) -> None:
    """Count the tasks that are open, claimed or escalated."""
    count = await cli.app.tasks.backlog()
    cli.out.answer(str(count), {"count": count})


def _verdict(task: Task) -> str | None:
    if (decision := task.decision) is None:
        return None
    how = "on expiry" if decision.expired else f"by {', '.join(decision.approvers) or decision.by}"
    return f"{'approved' if decision.approved else 'denied'} {how}"


def _approvals(task: Task) -> str | None:
    if not task.approvers:
        return f"{task.count} needed" if task.count > 1 else None
    return f"{len(task.approvers)} of {task.count}: {', '.join(task.approvers)}"


def _report(cli: Invocation, task: Task) -> None:
    cli.out.row([task.id, task.state, _verdict(task) or task.holder or _approvals(task)], task)
