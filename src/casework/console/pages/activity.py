"""A chart of runs by their outcome, over the time at which they started."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from starlette.responses import Response

from casework.clock import from_datetime
from casework.console.visits import Visit, page
from casework.names import check_choice
from casework.runs import figures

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

    # By the wall clock, so that a day is the viewer's.
    local = visit.now.astimezone(visit.zone).replace(tzinfo=None)
    latest = (local - (local - datetime.min) % step).replace(tzinfo=visit.zone, fold=local.fold)
    if step < timedelta(days=1):  # an hour is as long when the clocks change, but a day is not
        latest = latest.astimezone(UTC)
    starts = [latest + step * place for place in range(1 - steps, 2)]
    bounds = [from_datetime(each, "the start") for each in starts]
    counted, bars = await visit.read(partial(figures.outcomes, bounds=bounds)), []
    for start, statuses in zip(starts, counted, strict=False):
        bars.append(bar := Bar(start.astimezone(visit.zone).strftime(spelling), Counter()))
        for status, runs in statuses.items():
            bar.counts.update({status if status in _OUTCOMES else "live": runs} if runs else {})
    return visit.show(
        "activity.html",
        live=True,
        view=view,
        views=_VIEWS,
        bars=bars,
        top=max((bar.counts.total() for bar in bars), default=0),
        totals=sum((bar.counts for bar in bars), Counter()),
        outcomes=_OUTCOMES,
    )


routes = [page("/activity", _show)]
