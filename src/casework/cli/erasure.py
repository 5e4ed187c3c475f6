"""Commands that erase, which show what will go and ask first, and commands for legal holds."""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial, wraps
from typing import Annotated, Any, NamedTuple

import typer

from casework.api.app import App
from casework.cli.commands import Invocation, command, confirm, declare, parameters_of
from casework.cli.options import By, Reason, RunId, Yes
from casework.cli.output import Aside, Output, note
from casework.erasure import reach, receipts
from casework.erasure.records import Erased, Erasure
from casework.errors import Outstanding

_LISTED_FOR_PEOPLE = 10


class Erasing(NamedTuple):
    """What a command would erase. `act` is given `by` and `reason`."""

    preview: Callable[[], Awaitable[Erased]]
    act: Callable[..., Awaitable[Erasure]]
    #: The advice for when a live run prevents it, or `None` if none can.
    if_live: str | None = "let them end, or cancel them"


def with_consent(describe: Callable[..., Erasing]) -> Callable[..., Coroutine[Any, Any, None]]:
    """Makes a command's body of a function that only says what to erase."""
    _, _, *shared = parameters_of(_carry_out)

    @wraps(describe)
    async def body(cli: Invocation, **arguments: Any) -> None:
        given = {each.name: arguments.pop(each.name) for each in shared}
        await _carry_out(cli, describe(cli, **arguments), **given)

    declare(body, [*parameters_of(describe), *shared])
    return body


async def _carry_out(
    cli: Invocation,
    erasing: Erasing,
    yes: Yes = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    by: By = None,
    reason: Reason = None,
) -> None:
    planned = await erasing.preview()
    if dry_run and cli.out.as_json:
        cli.out.json(planned)
        return
    if dry_run or (planned == Erased() and not yes and sys.stdin.isatty()):
        _list(cli.out, planned, "This would be erased:")
        return
    if (live := planned.blocking) and erasing.if_live:
        problem = f"{len(live):,} run(s) are still live, such as {live[0]}, and nothing was erased"
        raise Outstanding(f"{problem}: {erasing.if_live}", count=len(live), runs=list(live))
    if not yes:
        _ask(planned)
    _report(cli.out, await erasing.act(by=by, reason=reason), has_keys=bool(cli.app._database.keys))


def _ask(planned: Erased) -> None:
    verb = "Cancel the live runs, and erase" if planned.blocking else "Erase"
    show = partial(_list, Output(as_json=False), planned, "This will be erased:")
    confirm(f"{verb} it for good?", "nothing was erased", show)


def _report(out: Output, receipt: Erasure, *, has_keys: bool) -> None:
    if out.as_json:
        out.json(receipt)
    else:
        _list(out, receipt, "Erased:", (Aside("receipt"), receipt.id, ""))
        if out.for_people:
            out.text(receipts.WORDS[receipt.reach])
    if receipt.open:
        note(
            f"Not finished: this erasure stays open, since {len(receipt.pending):,} run(s) have not"
            " ended and keep their payloads. A worker erases each one when it ends."
        )
    if not receipt.scrubbed and has_keys:
        note(
            "Not finished: the rows are deleted, but the keys may remain. The store is a copy that"
            " nobody has answered for, or it or its key store is busy. A worker finishes this."
        )
    elif not receipt.scrubbed:
        note(
            "Not finished: the rows are deleted, but another process is using the database, so"
            " their bytes may still be in its files. Run this again, or leave it to a worker."
        )
    if receipt.open or not receipt.scrubbed:
        raise typer.Exit(1)


def _list(out: Output, erased: Erased, heading: str, *last_rows: tuple[str, ...]) -> None:
    kinds: dict[str, list[tuple[str, ...]]] = {
        "memory": [(id, _versions(lost)) for id, lost in erased.memories.items()],
        "run": [(id, _why(erased, id)) for id in erased.runs],
        "case": [(id, "") for id in erased.cases],
        "event": [(id, f"from {source}") for source, id in erased.events],
        "task": [(id, "") for id in erased.tasks],
        "thread": [(id, "") for id in erased.threads],
        "pending": [(id, f"a live run that {_why(erased, id)}") for id in erased.pending],
    }
    if not any(kinds.values()):
        note("There is nothing to erase.")
    elif out.for_people:
        out.text(heading, "bold")
    if rows := [*_rows(kinds, _LISTED_FOR_PEOPLE if out.for_people else sys.maxsize), *last_rows]:
        out.table(rows)


def _why(erased: Erased, run_id: str) -> str:
    why, others = reach.WORDS[erased.reasons[run_id]], erased.others.get(run_id, ())
    more = len(others) - _LISTED_FOR_PEOPLE
    names = ", ".join(others[:_LISTED_FOR_PEOPLE]) + (f" and {more:,} more" if more > 0 else "")
    return f"{why}; also concerns {names}" if others else why


def _rows(kinds: dict[str, list[tuple[str, ...]]], most: int) -> Iterator[tuple[str, ...]]:
    for kind, items in kinds.items():
        yield from ((Aside(kind), *item) for item in items[:most])
        if len(items) > most:
            yield Aside(kind), Aside(f"and {len(items) - most:,} more"), ""


def _versions(numbers: tuple[int, ...]) -> str:
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"v{numbers[0]} to v{numbers[-1]}"
    return ", ".join(f"v{number}" for number in numbers)


Subject = Annotated[str, typer.Argument(metavar="SUBJECT", help="Whom or what it is about.")]


@with_consent
def erase(
    cli: Invocation,
    subject: Subject,
    cancel_live: Annotated[
        bool, typer.Option("--cancel-live", help="Cancel its live runs, which else prevent it.")
    ] = False,
) -> Erasing:
    """Erase all that is stored about a subject.

    That is its memories, the runs, cases, events and tasks that are about it, and other runs'
    copies of those. It shows what will go, and asks first. The exit status is 1 unless all of it is
    gone.
    """
    return Erasing(
        partial(cli.app.erasures.preview, subject),
        partial(cli.app.erase_subject, subject, cancel_live=cancel_live),
        if_live=None if cancel_live else "let them end, or add --cancel-live",
    )


@with_consent
def erase_run(cli: Invocation, id: RunId) -> Erasing:
    """Erase the payloads of a finished run and its descendants.

    It shows what will go, and asks first. The run's key and the chain of its journal stay.
    """
    return Erasing(
        partial(cli.app.runs.preview_erasure, id),
        partial(cli.app.runs.erase, id),
    )


Id = Annotated[str, typer.Argument(metavar="ID", help="Its id.")]
Why = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record.")]


def add_hold_commands(commands: typer.Typer, thing: str, part: Callable[[App], Any]) -> None:
    async def hold(cli: Invocation, id: Id, reason: Why, by: By = None) -> None:
        """Place a legal hold on a {thing}.

        It blocks every way of erasing it. Prints held or already_held.
        """
        changed = await part(cli.app).hold(id, by=by, reason=reason)
        cli.out.answer("held" if changed else "already_held", {"changed": changed})

    async def release_hold(cli: Invocation, id: Id, by: By = None, reason: Reason = None) -> None:
        """Lift the legal hold on a {thing}.

        Prints released or not_held.
        """
        changed = await part(cli.app).release_hold(id, by=by, reason=reason)
        cli.out.answer("released" if changed else "not_held", {"changed": changed})

    for body in (hold, release_hold):
        body.__doc__ = (body.__doc__ or "").format(thing=thing)
        command(commands)(body)
