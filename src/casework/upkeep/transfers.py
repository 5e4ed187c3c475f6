"""Importing a copy, and moving a whole store so that its runs go on in one place only."""

from pathlib import Path

from casework.clock import describe
from casework.db import Database, home, schema
from casework.db.raw import Access, RawStore
from casework.db.schema import Seal, Sealed
from casework.errors import Conflict, Invalid, NotFound
from casework.names import new_id
from casework.upkeep import adopting, backups, stores
from casework.upkeep.copying import TenantRows, require_room
from casework.upkeep.records import Progress, Transfer


def import_file(
    database: Database, path: Path, tenant: str | None, now: int, progress: Progress
) -> Transfer:
    if path.exists() and Path(database.url).exists() and path.samefile(database.url):
        raise Invalid(f"{path} is this very database: import it into another")
    with backups.reading(path) as (source, taken_at):
        tenant_rows = TenantRows(source, tenant)
        if tenant is not None and not tenant_rows.rows:
            held = ", ".join(map(repr, TenantRows(source, None).tenants[:10])) or "none"
            problem = f"{path} has no tenant {tenant!r}, and a tenant keeps its name. It has {held}"
            raise NotFound(problem, what="tenant", id=tenant)
        with stores.opened(database.url, Access.WRITE) as target:
            adopting.notice(target, now)
            target.commit()
            tenant_rows.copy_to(target, progress)
            age = "" if taken_at is None else f" of {describe(taken_at)}"
            reason = f"this was imported from a copy{age}"
            paused = adopting.mark(target.tx, list(tenant_rows.tenants), reason, now, taken_at)
            progress(tenant_rows.rows, tenant_rows.rows)  # the caller's last chance to cancel
            target.commit()
    return Transfer(tenant_rows.tenants, tenant_rows.rows, paused)


def move(database: Database, url: str, now: int, progress: Progress) -> Transfer:
    """The source is sealed before the target commits, so no crash leaves two that work.

    One between those commits leaves none, until the move is run again.
    """
    address = _check_target(database, url)
    with stores.exclusive(database) as source:
        found = source.state()
        found.require_unsealed(but=[Sealed.MOVING])
        found.require_current()
        if not found.format:
            raise Invalid(f"{source.address} is empty: there is nothing to move")
        if found.seal is None:
            adopting.notice(source, now)
        seal, tenant_rows = (
            found.seal or Seal(Sealed.MOVING, now, address, new_id()),
            TenantRows(source, None),
        )
        with stores.opened(url, Access.WRITE) as target:
            if found.seal is None:
                _announce(target, seal)
            receipt = target.tx.one("SELECT kind FROM casework_receipts WHERE id = ?", seal.id)
            if receipt is None:  # the real target may have worked since
                raise Conflict(
                    f"{source.address} was being moved to {seal.target}: name that. If it has"
                    " been lost or reset since, run `casework db mark-copies` here"
                )
            if receipt[0] == "awaited":
                _fill(target, tenant_rows, seal, now, progress)
                source.seal(seal)
                source.commit()
                target.commit()
        source.seal(seal._replace(kind=Sealed.MOVED, target=address))
        source.commit()
    return Transfer(tenant_rows.tenants, tenant_rows.rows)


def _check_target(database: Database, url: str) -> str:
    """Checks the target before locking. If it were the source, the move would deadlock."""
    with (
        stores.opened(database.url, Access.READ) as source,
        stores.opened(url, Access.READ) as target,
    ):
        (found := target.state()).require_unsealed()
        found.require_current()
        if target.address == source.address:
            raise Invalid(f"{target.address} is this very database: name another")
        if found.format and source.state().seal is None:
            require_room(target, None)
        return target.address


def _announce(target: RawStore, seal: Seal) -> None:
    """Leaves a receipt, so that a retry can tell a target that lost the rows from a new one."""
    target.tx.execute(
        "INSERT INTO casework_receipts (id, kind, at, old_format, new_format)"
        " VALUES (?, 'awaited', ?, ?, ?)",
        *(seal.id, seal.at, schema.FORMAT, schema.FORMAT),
    )
    target.commit()


def _fill(
    target: RawStore, tenant_rows: TenantRows, seal: Seal, now: int, progress: Progress
) -> None:
    tenant_rows.copy_to(target, progress, alone=True)
    adopting.free_runs(target.tx, tenant_rows.tenants, now)
    home.settle(target.tx, target.detector)
    target.tx.all("UPDATE casework_receipts SET kind = 'arrival' WHERE id = ?", seal.id)
