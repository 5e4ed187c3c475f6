"""Safeguards to switch off in a worker, to show that the checker notices."""

from casework.engine.core.turns import Turn
from casework.journal import chain

from support import fencing


def without_intents():
    """An effect's record is written only together with whatever comes next."""
    append, held = chain.append, {}

    def append_late(tx, row, new):
        if new:
            new, held[row.id] = held.get(row.id, []) + new, []
            while new and (last := new[-1].facts()).get("kind") == "effect" and "worker" in last:
                held[row.id].insert(0, new.pop())
        append(tx, row, new)

    chain.append, Turn.only_appends = append_late, False


WAYS = {"intents": without_intents, "fencing": fencing.switch_off}
