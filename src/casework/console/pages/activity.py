"""A chart of runs by their outcome, over the time at which they started."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from starlette.responses import Response

from casework.clock import from_datetime, to_datetime
from casework.console.visits import Visit, page
from casework.names import check_choice
from casework.runs import figures

#: The chart reads no more runs than this, the newest first.
MOST_RUNS = 5000

_VIEWS = {"hour": "Last hour", "day": "Last 24 hours", "month": "Last 30 days"}
_STEPS = {
    "hour": (timedelta(minutes=2), 30, "%H:%M"),
    "day": (timedelta(hours=1), 24, "%H:%M"),
    "month": (timedelta(days=1), 30, "%d %b"),
}
#: Each outcome's tone, from the foot of a bar to its top.
_OUTCOMES = {
    "failed": "bad",
    "needs_repair": "warn",
    "cancelled": "plain",
    "live": "wait",
    "completed": "good",
}


class Bar(NamedTuple):
    label: str
    counts: Counter[str]


async def _show(visit: Visit) -> Response:
    view = check_choice(visit.query("view") or "month", _VIEWS, "the view")
    step, steps, spelling = _STEPS[view]

    def slot(at: datetime) -> datetime:
        """By the wall clock, so that a day is the viewer's."""
        local = at.astimezone(visit.zone).replace(tzinfo=None)
        return local - (local - datetime.min) % step

    slots = [slot(visit.now) - step * back for back in reversed(range(steps))]
    since = from_datetime(slots[0].replace(tzinfo=visit.zone), "the start")
    runs = await visit.read(partial(figures.latest_outcomes, since=since, most=MOST_RUNS))
    counts = defaultdict[datetime, Counter[str]](Counter)
    for at, status in runs:
        counts[slot(to_datetime(at))][status if status in _OUTCOMES else "live"] += 1
    cut_at = to_datetime(runs[-1][0]) if len(runs) == MOST_RUNS else None
    shown = [each for each in slots if not cut_at or each >= slot(cut_at)]
    bars = [Bar(each.strftime(spelling), counts[each]) for each in shown]
    return visit.show(
        "activity.html",
        live=True,
        view=view,
        views=_VIEWS,
        bars=bars,
        top=max((bar.counts.total() for bar in bars), default=0),
        totals=sum((bar.counts for bar in bars), Counter()),
        outcomes=_OUTCOMES,
        cut_at=cut_at,
    )


routes = [page("/activity", _show)]
