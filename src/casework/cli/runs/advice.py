"""The advice that `runs show` prints: commands that settle a doubt or raise a limit."""

import os
import shlex
from typing import Any

from casework.cli.commands import Invocation
from casework.cli.output import UNPRINTABLE, inline, without_password
from casework.journal.records import MUTATING
from casework.journal.rows import RunStatus
from casework.runs.records import Call, Run
from casework.runs.tallies import BOUNDS

_CHOICES = {
    "succeeded": "If it happened (put what it would have returned in place of null):",
    "retry": "If it did not happen, and should be tried again:",
    "failed": "If it did not happen, and the workflow should see it fail:",
    "cancel": "To abandon the call and cancel the run:",
}
_REASONS = {
    "succeeded": "it happened",
    "retry": "it did not happen",
    "failed": "it did not happen",
    "cancel": "abandoned",
}


def _where(cli: Invocation) -> list[str]:
    where = []
    if cli.db is not None:
        where += ["--db", without_password(cli.db)]
    elif (db := os.environ.get("CASEWORK_DB")) and without_password(db) == db:
        where += ["--db", db]  # the variable may have been set for this one command
    if cli.tenant is not None:
        where += ["--tenant", cli.tenant]
    return where


def commands(cli: Invocation, run: Run, call: Call) -> dict[str, str]:
    """A command line for each verdict. It names the doubt, so a later one is never hit instead."""
    about = {"--call": call.id, "--attempt": len(call.attempts), "--doubt": call.doubt}
    named = [word for option, value in about.items() if value for word in (option, str(value))]
    where, lines = [*named, *_where(cli)], {}
    for verdict, reason in _REASONS.items():
        words = ["casework", "runs", "repair", run.id, verdict, *where, "--reason", reason]
        if verdict == "succeeded":
            words += ["--result", "null"]
        lines[verdict] = " ".join(map(_quote, words))
    return lines


def explain(cli: Invocation, run: Run, call: Call) -> None:
    out = cli.out
    out.text()
    out.text(f"Call {call.id} is in doubt", "bold yellow")
    out.facts(
        {
            call.kind: call.name,
            "arguments": None if call.arguments is None else inline(call.arguments),
            "key": call.key,
            "attempt": len(call.attempts) or None,
            "receipt": None if call.receipt is None else inline(call.receipt),
            "external id": ", ".join(filter(None, (a.external_id for a in call.attempts))) or None,
        }
    )
    out.text()
    if run.status not in (RunStatus.NEEDS_REPAIR, RunStatus.PAUSED):
        out.text("A worker may still settle this by itself, so it needs no repair yet.")
    if call.receipt is not None:
        out.text("Find out from the other system how its job ended, then run one of these.")
    elif call.kind in MUTATING:
        out.text("Find out from the other system whether it happened, then run one of these.")
    _mention_password(cli)
    for verdict, line in commands(cli, run, call).items():
        out.text()
        out.text(_CHOICES[verdict])
        out.verbatim(f"  {line}")


async def raises(cli: Invocation, run: Run) -> list[str]:
    """For a run that a limit has paused, a command line that doubles it wherever it was set."""
    if (name := run.exhausted) is None:
        return []
    # A tree's limit is inherited, so the topmost run with a given value is the one that set it.
    setters: dict[Any, str] = {}
    while (value := getattr(await cli.app.runs.limits(run.id), name)) is not None:
        setters[value] = run.id
        if name not in BOUNDS or run.parent_id is None:
            break
        run = await cli.app.runs.get(run.parent_id)
    lines = []
    for old, run_id in setters.items():
        words = ["casework", "runs", "raise-limit", run_id, name, *_where(cli)]
        lines.append(" ".join(map(_quote, [*words, "--old", str(old), "--new", str(2 * old or 1)])))
    return lines


def explain_limit(cli: Invocation, run: Run, lines: list[str]) -> None:
    out = cli.out
    out.text()
    out.text(f"The limit on {run.exhausted} is used up", "bold yellow")
    _mention_password(cli)
    if len(lines) > 1:
        out.text("It is set on several runs of this tree, and any of them may be the one.")
    out.text("To let the run go on, raise it (choose your own --new):")
    for line in lines:
        out.verbatim(f"  {line}")


def _mention_password(cli: Invocation) -> None:
    if cli.db is not None and without_password(cli.db) != cli.db:
        cli.out.text("The commands leave out the database's password: give it in PGPASSWORD.")


def _quote(word: str) -> str:
    """What cannot be printed is spelled in bytes, as bash, zsh and ksh read them."""
    if not UNPRINTABLE.search(word):
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
