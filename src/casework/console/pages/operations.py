"""What keeps runs moving: workers, schedules and locks."""

from starlette.responses import Response

from casework.console import mentions
from casework.console.visits import Action, Done, Visit, page
from casework.errors import Conflict
from casework.runs import figures
from casework.runs.records import ScheduleStatus

# Each lock's runs are read for their names.
_LOCKS_A_PAGE = 20
_USERS_SHOWN = 5


async def _workers(visit: Visit) -> Response:
    workers, versions = await visit.read(figures.workers), await visit.app.runs.versions()
    return visit.show("workers.html", live=True, workers=workers, versions=versions)


async def _locks(visit: Visit) -> Response:
    locks = await visit.app.runs.locks(
        name=visit.query("name"), limit=_LOCKS_A_PAGE, after=visit.query("after")
    )
    groups = (users[:_USERS_SHOWN] for lock in locks for users in (lock.holders, lock.waiters))
    ids = {user.run_id for users in groups for user in users}
    names = {run_id: await mentions.title(visit.app, "run", run_id) for run_id in ids}
    total = await visit.read(figures.count_locks)
    return visit.show(
        "locks.html", live=True, locks=locks, total=total, names=names, most=_USERS_SHOWN
    )


def _state(schedule: ScheduleStatus) -> str:
    return ascii((schedule.paused_by, schedule.pause_reason))


async def _schedules(visit: Visit) -> Response:
    schedules = [(each, _state(each)) for each in await visit.app.schedules.list()]
    return visit.show("schedules.html", live=True, schedules=schedules)


async def _as_shown(visit: Visit) -> str:
    """The workflow whose schedule the form is about, unless that has changed since."""
    workflow = visit.about("workflow")
    for each in await visit.app.schedules.list():
        if each.workflow == workflow and _state(each) != visit.about("state"):
            why = f": {each.pause_reason}" if each.pause_reason else ""
            now = f"paused by {each.paused_by}{why}" if each.paused_by else "resumed"
            raise Conflict(f"since you looked, {workflow} has been {now}")
    return workflow


async def _pause(visit: Visit) -> Done:
    workflow = await _as_shown(visit)
    await visit.app.schedules.pause(workflow, by=visit.name, reason=visit.typed("reason"))
    return Done("Paused. Its slots are skipped until it is resumed.")


async def _resume(visit: Visit) -> Done:
    await visit.app.schedules.resume(await _as_shown(visit))
    return Done("Resumed.")


async def _trigger(visit: Visit) -> Done:
    workflow = await _as_shown(visit)
    last = {
        each.last_run or ""
        for each in await visit.app.schedules.list()
        if each.workflow == workflow
    }
    if last and visit.about("last") not in last:
        raise Conflict(f"since you looked, {workflow} has started a run")
    run = await visit.app.schedules.trigger(workflow, by=visit.name)
    return Done("Started.", visit.link("/runs/", run.id))


routes = [
    page("/workers", _workers),
    page("/locks", _locks),
    page(
        "/schedules",
        _schedules,
        pause=Action("operate", _pause),
        resume=Action("operate", _resume),
        trigger=Action("operate", _trigger),
    ),
]
