"""Remembering that a step or an effect has read another run's payloads, for erasure to follow."""

from contextlib import suppress

from casework import subjects
from casework.db import Transaction
from casework.errors import NotFound
from casework.journal import rows
from casework.session import AppSession


async def note(session: AppSession, tenant: str, run_id: str) -> None:
    """Call it before reading: an erasure then either finds the link, or leaves nothing to read."""
    reader = session.caller()
    if reader is None or reader == run_id or tenant != session.tenant():
        return

    def is_known(tx: Transaction) -> bool:
        row = rows.get(tx, tenant, run_id)
        return bool(row.erased) or subjects.has_read(tx, tenant, reader, row.first_id or row.id)

    def link(tx: Transaction) -> None:
        # By the first of its restarts, since its result may be that of one which is yet to start.
        row = rows.lock_latest(tx, tenant, run_id)
        subjects.note_run(tx, tenant, reader, row.first_id or row.id, "run")

    with suppress(NotFound):  # which the reading reports in its own way
        if not await session.database.read(is_known):
            await session.database.write(link)
