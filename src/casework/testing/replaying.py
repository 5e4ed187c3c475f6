"""Replays a test's runs in fresh instances, as a restart would, and compares what they do."""

from casework.engine.replica import Replica
from casework.journal.rows import RunStatus
from casework.runs.ending import Ending
from casework.runs.turns import Parking, Turn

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

    def audit(self, replica: Replica, turn: Turn) -> Parking | None:
        """For a turn that leaves its run. Returns how to leave it if a replay differs."""
        records, run_id = replica.records + turn.intents, turn.claim.run_id
        ending = turn.leave if isinstance(turn.leave, Ending) else None
        is_recent = _ALWAYS_REPLAYED < len(records) < 1.25 * self._replayed.get(run_id, 0)
        if not (replica.runs_code and replica.ledger.began) or (is_recent and not ending):
            return None
        self._replayed[run_id] = len(records)
        fresh = Replica(replica.row, replica.instance.registry, records[0], strict=True)
        try:
            fresh.replay(records)
            difference = _difference(replica, fresh) if ending or fresh.problem else None
        finally:
            fresh.instance.drop()
        if difference is None:
            return None
        self.failures.append(f"run {run_id} of {replica.row.workflow}: {_ADVICE}. {difference}")
        return Parking(problem=_ADVICE, detail=difference)


def _difference(first: Replica, again: Replica) -> str | None:
    if problem := again.problem:
        return ": ".join(filter(None, [problem.problem, problem.detail]))
    if not again.instance.done:
        return "the run ends, and its replay goes on" if first.instance.done else None
    one, other = first.instance.ending(), again.instance.ending()
    if one.status is not other.status:
        return f"the run has {one.status}, and its replay has {other.status}"
    if one.status is RunStatus.COMPLETED and one.body != other.body:
        return "the replay returns another result"
    return None
