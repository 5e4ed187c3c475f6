"""Replays a test's runs in fresh instances, as a restart would, and compares what they do."""

from casework.engine.core.state import RunState
from casework.engine.core.turns import Ending, Parking, Turn
from casework.journal.rows import RunStatus

# Past so many records, replaying at every wait would take time that grows with their square.
_ALWAYS_REPLAYED = 200

_ADVICE = (
    "a replay of this run went another way, as it would after a restart. Workflow code must not"
    " depend on what can change, such as a global that it modifies"
)


class Replayer:
    def __init__(self) -> None:
        self.failures: list[str] = []
        self._replayed: dict[str, int] = {}

    def audit(self, state: RunState, turn: Turn) -> Parking | None:
        """For a turn that leaves its run. Returns how to leave it if a replay differs."""
        records, run_id = [*state.records, *turn.intents], turn.claim.run_id
        ending = turn.leave if isinstance(turn.leave, Ending) else None
        is_recent = _ALWAYS_REPLAYED < len(records) < 1.25 * self._replayed.get(run_id, 0)
        if not (state.runs_code and state.ledger.began) or (is_recent and not ending):
            return None
        self._replayed[run_id] = len(records)
        fresh = RunState(state.row, state.instance.registry, records[0], strict=True)
        try:
            fresh.replay(records)
            difference = _difference(state, fresh) if ending or fresh.problem else None
        finally:
            fresh.instance.drop()
        if difference is None:
            return None
        self.failures.append(f"run {run_id} of {state.row.workflow}: {_ADVICE}. {difference}")
        return Parking(problem=_ADVICE, detail=difference)


def _difference(first: RunState, again: RunState) -> str | None:
    if problem := again.problem:
        return ": ".join(filter(None, [problem.problem, problem.detail]))
    if not again.instance.done:
        return "the run ends, and its replay goes on" if first.instance.done else None
    one, other = first.instance.ending().record, again.instance.ending().record
    if one.status != other.status:
        return f"the run has {one.status}, and its replay has {other.status}"
    if one.status == RunStatus.COMPLETED and one.body != other.body:
        return "the replay returns another result"
    return None
