"""What an operator needs in order to settle a call in doubt, down to the commands."""

import os
import shlex

from casework.cli.commands import Invocation
from casework.cli.output import UNPRINTABLE, inline
from casework.cli.passwords import without_password
from casework.journal.entries import CallKind
from casework.journal.rows import RunStatus
from casework.runs.records import Call, Run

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


def commands(cli: Invocation, run: Run, call: Call) -> dict[str, str]:
    """A command line for each verdict. It names the call, so a later doubt is never hit instead."""
    where = ["--call", str(call.id)]
    if cli.db is not None:
        where += ["--db", without_password(cli.db)]
    elif (db := os.environ.get("CASEWORK_DB")) and without_password(db) == db:
        where += ["--db", db]  # the variable may have been set for this one command
    if cli.tenant is not None:
        where += ["--tenant", cli.tenant]
    lines = {}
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
        }
    )
    out.text()
    if run.status not in (RunStatus.NEEDS_REPAIR, RunStatus.PAUSED):
        out.text("A worker may still settle this by itself, so it needs no repair yet.")
    if call.kind is CallKind.EFFECT:
        out.text("Find out from the other system whether it happened, then run one of these.")
    if cli.db is not None and without_password(cli.db) != cli.db:
        out.text("The commands leave out the database's password: give it in PGPASSWORD.")
    for verdict, line in commands(cli, run, call).items():
        out.text()
        out.text(_CHOICES[verdict])
        out.verbatim(f"  {line}")


def _quote(word: str) -> str:
    """What cannot be printed is spelled in bytes, as bash, zsh and ksh read them."""
    if not UNPRINTABLE.search(word):
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
