"""Switches off all that keeps a displaced worker out of its run's journal."""

from casework.engine.execution import Execution
from casework.runs import ownership, turns


def switch_off(patch=setattr):
    apply = turns._apply

    def at_any_length(tx, row, turn):
        turn.end = turns.End(row.updated_at, row.length, row.head)
        return apply(tx, row, turn)

    patch(ownership.Claim, "holds", lambda *_: True)
    patch(turns, "_apply", at_any_length)
    patch(Execution, "lose", lambda _: None)  # or it might hear of its dismissal before it writes
