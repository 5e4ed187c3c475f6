"""`casework db`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from casework.cli import group, options
from casework.cli.commands import Invocation, ask, command
from casework.cli.options import By, Reason
from casework.cli.output import Aside, note, progress_bar
from casework.cli.service import unwinding_on_sigterm
from casework.errors import Invalid

if TYPE_CHECKING:
    from casework.upkeep.records import Backup, Transfer

commands = group("db")

NewFile = Annotated[str, typer.Argument(metavar="FILE", help="A file that does not exist yet.")]
BackupFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Where to write the backup that comes first.")
]
AllTenants = Annotated[bool, typer.Option("--all-tenants", help="Act for every tenant.")]


@contextmanager
def _working(cli: Invocation, unit: str = "") -> Iterator[Callable[[int, int], None]]:
    hears_signals = threading.current_thread() is threading.main_thread()
    unwinding = unwinding_on_sigterm() if hears_signals else nullcontext()
    with unwinding, progress_bar(cli.out, unit) as progress:
        yield progress


def _refuse_tenant(cli: Invocation, what: str) -> None:
    if cli.tenant is not None:
        raise Invalid(f"{what} covers every tenant: leave out --tenant")


def _all(cli: Invocation, all_tenants: bool) -> bool:
    if all_tenants:
        _refuse_tenant(cli, "--all-tenants")
    return all_tenants


def _report_file(cli: Invocation, written: "Backup") -> None:
    if cli.out.as_json:
        cli.out.json(written)
    else:
        cli.out.facts({"file": written.path, "bytes": written.size, "sha256": written.sha256})
    if cli.app._database.keys:
        note("It can be read only with the key store, which it does not include.")
    else:
        note("Keep it safe: it holds users' content, which later erasures do not reach.")


def _report_transfer(cli: Invocation, verb: str, done: "Transfer") -> None:
    names = ", ".join(done.tenants[:10]) + (", ..." if len(done.tenants) > 10 else "")
    cli.out.answer(f"{verb} {done.rows:,} rows of {len(done.tenants):,} tenant(s): {names}", done)


@command(commands, creates=True)
async def migrate(cli: Invocation, backup: BackupFile = None) -> None:
    """Bring the database to this release's format.

    All of it happens or none. A SQLite file is backed up first. If the format is current already,
    nothing changes, and workers need not stop.
    """
    _refuse_tenant(cli, "a migration")
    with _working(cli) as progress:
        receipt = await cli.app.db.migrate(backup=backup, progress=progress)
    if cli.out.as_json:
        cli.out.json({"migrated": receipt is not None, "receipts": await cli.app.db.migrations()})
    elif receipt is None:
        cli.out.text("The database is up to date.")
    else:
        formats = f"from format {receipt.old_format} to {receipt.new_format}"
        cli.out.facts({"migrated": formats, "backup": receipt.backup, "sha256": receipt.sha256})


@command(commands)
async def encrypt(
    cli: Invocation,
    keys: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="The key store: a path or postgresql://. By default $CASEWORK_KEYS."
        ),
    ] = None,
) -> None:
    """Encrypt all content with keys from a key store.

    Stop everything that uses the database first. If this is interrupted, run it again. Earlier
    backups stay readable.
    """
    _refuse_tenant(cli, "encrypting")
    with _working(cli, "rows") as progress:
        changed = await cli.app.db.encrypt(keys=keys, progress=progress)
    cli.out.answer("encrypted" if changed else "already_encrypted", {"changed": changed})
    note("Without the key store nothing can be read: back it up, apart from the database.")


@command(commands)
async def backup(cli: Invocation, file: NewFile) -> None:
    """Back up every tenant, while workers go on.

    The backup is a SQLite database, also from PostgreSQL. Its live runs are paused as copies.
    """
    _refuse_tenant(cli, "a backup (unlike an export)")
    with _working(cli) as progress:
        written = await cli.app.db.backup(file, progress=progress)
    _report_file(cli, written)


@command(commands)
async def export(cli: Invocation, file: NewFile) -> None:
    """Write one tenant to a file for `db import`."""
    with _working(cli, "rows") as progress:
        written = await cli.app.db.export(file, progress=progress)
    _report_file(cli, written)


@command(commands, "import", creates=True)
async def import_(
    cli: Invocation,
    file: Annotated[str, typer.Argument(metavar="FILE", help="An export or a backup.")],
) -> None:
    """Load an export or a backup, or with --tenant one tenant of it.

    Tenants keep their names, and must be new here. Their live runs are paused as copies.
    """
    with _working(cli, "rows") as progress:
        done = await cli.app.db.import_(file, tenant=cli.tenant, progress=progress)
    _report_transfer(cli, "Imported", done)
    _say_paused(done.paused)


def _say_paused(count: int) -> None:
    if count:
        note(
            f"{count:,} live run(s) are paused, since they may have gone on after the copy was"
            " taken. Go on with `casework db resume-copies` or `casework db clear-copies`."
        )


@command(commands)
async def move(
    cli: Invocation,
    url: Annotated[str, typer.Argument(metavar="URL", help="An empty database of either kind.")],
) -> None:
    """Move every tenant to another database, and seal this one.

    Stop the workers first. Live runs go on at the new address. If it is interrupted, run it again.
    """
    _refuse_tenant(cli, "a move")
    with _working(cli, "rows") as progress:
        done = await cli.app.db.move(url, progress=progress)
    _report_transfer(cli, "Moved", done)
    note("The old database is sealed. Delete it soon: later erasures do not reach its content.")


@command(commands)
async def doctor(cli: Invocation) -> None:
    """Look for damage and stuck runs, changing nothing.

    It reads every tenant, unless --tenant names one. The exit status is 1 if it finds anything.
    """
    with _working(cli, "rows") as progress:
        checkup = await cli.app.db.doctor(all_tenants=cli.tenant is None, progress=progress)
    if cli.out.as_json:
        cli.out.json(checkup)
    elif checkup.healthy:
        cli.out.text(f"Nothing is wrong. {checkup.runs:,} run(s) were verified.")
    elif cli.out.for_people:
        for each in checkup.findings:
            whose = f" (tenant {each.tenant})" if each.tenant else ""
            cli.out.text(f"{each.kind}{whose}: {each.problem}", "bold")
            cli.out.verbatim(f"  {each.advice}", style="")
    else:
        cli.out.table(list(vars(each).values()) for each in checkup.findings)
    if not checkup.healthy:
        note("Found " + ", ".join(f"{count:,} {kind}" for kind, count in checkup.counts.items()))
        raise typer.Exit(1)


@command(commands)
async def reset(
    cli: Invocation,
    confirm: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The database's name. Needed without a terminal."),
    ] = None,
    backup: BackupFile = None,
) -> None:
    """Back up the database, and then empty it.

    It asks you to type the database's name. Run keys go too, so old work can be done again.
    """
    _refuse_tenant(cli, "a reset")
    if confirm is None:
        name = await cli.app.db.name()
        confirm = ask(
            lambda: note(f"This removes all data of every tenant. To go on, type {name}"),
            without_terminal=f"nothing was reset: add --confirm {name}",
        )
    with _working(cli) as progress:
        written = await cli.app.db.reset(confirm=confirm, backup=backup, progress=progress)
    _report_file(cli, written)
    note("The database is empty now.")


@command(commands)
async def prune(
    cli: Invocation,
    older_than: Annotated[
        float,
        options.age("How long ago it must have finished, such as 90d."),
    ],
    all_tenants: AllTenants = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would go.")] = False,
) -> None:
    """Remove finished runs and closed cases for good, while workers go on.

    It skips what is held or live, and unacknowledged breaches. Run keys and event identities stay.
    """
    with _working(cli) as progress:
        pruned = await cli.app.db.prune(
            older_than, all_tenants=_all(cli, all_tenants), dry_run=dry_run, progress=progress
        )
    if cli.out.as_json:
        cli.out.json(pruned)
        return
    if cli.out.for_people:
        cli.out.text("This would be pruned:" if dry_run else "Pruned:", "bold")
    cli.out.table([Aside(kind), count] for kind, count in vars(pruned).items())


@command(commands)
async def mark_copies(cli: Invocation) -> None:
    """Declare the store a copy, where casework cannot tell.

    Run it before any worker starts on a disk that was rolled back, or on a server that was started
    from a snapshot of another's files. Other copies and restores are noticed without it.
    """
    _refuse_tenant(cli, "marking")
    count = await cli.app.db.mark_copies()
    cli.out.answer(f"{count:,} live run(s) are marked as copies.", {"count": count})


@command(commands)
async def resume_copies(
    cli: Invocation, all_tenants: AllTenants = False, by: By = None, reason: Reason = None
) -> None:
    """Answer that the original of this copy may have gone on.

    Its runs and schedules go on. Each effect that a copied run comes to starts in doubt, and is
    settled by its check or by a repair.
    """
    count = await cli.app.db.resume_copies(by=by, reason=reason, all_tenants=_all(cli, all_tenants))
    cli.out.answer(f"{count:,} run(s) were resumed.", {"count": count})


@command(commands)
async def clear_copies(
    cli: Invocation,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="How you know, for the record.")],
    all_tenants: AllTenants = False,
    by: By = None,
) -> None:
    """Answer that this copy has missed nothing.

    Its runs and schedules go on as if it were the original. Do so only if no run has made an effect
    since the copy was taken: it would be repeated.
    """
    count = await cli.app.db.clear_copies(by=by, reason=reason, all_tenants=_all(cli, all_tenants))
    cli.out.answer(f"{count:,} run(s) were cleared.", {"count": count})
