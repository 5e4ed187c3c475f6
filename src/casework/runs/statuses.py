"""Whether a run has ended, as SQL for queries that find their runs by something else."""

from casework.journal.rows import FINAL

_FINAL = ", ".join(f"'{status}'" for status in sorted(FINAL))
# Joining to nothing keeps the planner off the index of statuses, which would walk all history.
FINISHED = f"status || '' IN ({_FINAL})"
UNFINISHED = f"status || '' NOT IN ({_FINAL})"
