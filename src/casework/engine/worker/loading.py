"""Reading what a replay needs: a run's verified records, and its mail."""

from typing import NamedTuple

from casework.db import Transaction
from casework.engine.core.turns import Overruled
from casework.errors import Corrupt
from casework.journal import chain, mailbox, rows
from casework.journal.mailbox import Message
from casework.journal.records import Patched, Record, Succeeded
from casework.journal.rows import Claim, RunRow
from casework.memory import references
from casework.runs import quarantine
from casework.runs.ownership import Lost


class Loaded(NamedTuple):
    row: RunRow
    records: list[Record]
    mail: list[Message]
    #: For a run that has taken a patch: whether a live worker has other code.
    has_other_code: bool = False


def load_all(
    wanted: list[tuple[RunRow, tuple[int, bytes], bool]], tx: Transaction
) -> list[Loaded | Exception]:
    """Each run from a known position, and with its mail or without."""
    firsts = chain.fetch_whole(tx, [row for row, _, _ in wanted if row.length == 1])
    loaded: list[Loaded | Exception] = []
    for row, after, with_mail in wanted:
        try:
            stored = firsts.get((row.tenant, row.id)) if after == chain.START else None
            records = chain.verify(row, stored) if stored else chain.read(tx, row, after)
            loaded.append(_completed(tx, row, records, with_mail=with_mail))
        except Corrupt as damage:
            # What the worker remembers may be ahead of a store that has been put back.
            loaded.append(damage if after == chain.START else Overruled())
        except MemoryError:
            loaded.append(MemoryError())  # without the frames, which hold what was read
    return loaded


def load_again(claim: Claim, tx: Transaction) -> Loaded:
    row = rows.get(tx, claim.tenant, claim.run_id)
    if not claim.holds(row):
        raise Lost
    return _completed(tx, row, chain.read(tx, row), with_mail=True)


def _completed(tx: Transaction, row: RunRow, records: list[Record], *, with_mail: bool) -> Loaded:
    for record in records:
        if isinstance(record, Succeeded) and record.refers and record.body:
            record.resolved = references.resolve(tx, row.tenant, record.body)
    is_patched = any(isinstance(record, Patched) for record in records)
    has_other_code = is_patched and quarantine.other_code_is_live(tx, row)
    return Loaded(row, records, mailbox.read(tx, row) if with_mail else [], has_other_code)
