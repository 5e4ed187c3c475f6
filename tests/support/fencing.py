"""Switches off all that keeps a displaced worker out of its run's journal."""

from casework.engine.core.turns import JournalEnd
from casework.engine.worker import committer
from casework.engine.worker.driver import RunDriver
from casework.journal.rows import Claim


def switch_off(patch=setattr):
    apply = committer._apply

    def at_any_length(tx, row, turn):
        turn.end = JournalEnd(row.updated_at, row.length, row.head)
        return apply(tx, row, turn)

    patch(Claim, "holds", lambda *_: True)
    patch(committer, "_apply", at_any_length)
    patch(RunDriver, "lose", lambda _: None)  # or it might hear of its dismissal before it writes
