"""Reading what a replay needs: a run's verified records, and its mail."""

from contextlib import suppress
from typing import NamedTuple

from casework.db import Transaction
from casework.db.transaction import Row
from casework.engine.core.turns import Overruled
from casework.errors import Corrupt
from casework.journal import chain, mailbox, rows
from casework.journal.mailbox import Message
from casework.journal.records import Patched, Record, Succeeded
from casework.journal.rows import Claim, RunKey, RunRow
from casework.memory import references
from casework.runs import quarantine
from casework.runs.ownership import Lost

# Journals of up to so many records are read together.
_SHORT = 20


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
    journals: dict[RunKey, list[Row]] = {}
    mailboxes: dict[RunKey, list[Row]] = {}
    with suppress(MemoryError):  # they are then read one by one, and only the large one fails
        short = [row for row, after, _ in wanted if after == chain.START and row.length <= _SHORT]
        journals = chain.fetch_whole(tx, short)
        mailboxes = mailbox.fetch_all(tx, [row for row, _, with_mail in wanted if with_mail])
    loaded: list[Loaded | Exception] = []
    for row, after, with_mail in wanted:
        key = row.tenant, row.id
        try:
            stored = [] if after == (row.length, row.head) else journals.get(key)
            records = (
                chain.read(tx, row, after) if stored is None else chain.verify(row, stored, after)
            )
            if key in mailboxes:
                mail = mailbox.messages(row, mailboxes[key])
            else:
                mail = mailbox.read(tx, row) if with_mail else []
            loaded.append(_completed(tx, row, records, mail))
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
    return _completed(tx, row, chain.read(tx, row), mailbox.read(tx, row))


def _completed(tx: Transaction, row: RunRow, records: list[Record], mail: list[Message]) -> Loaded:
    for record in records:
        if isinstance(record, Succeeded) and record.refers and record.body:
            record.resolved = references.resolve(tx, row.tenant, record.body)
    is_patched = any(isinstance(record, Patched) for record in records)
    has_other_code = is_patched and quarantine.other_code_is_live(tx, row)
    return Loaded(row, records, mail, has_other_code)
