"""One search for tasks, cases and runs."""

from contextlib import suppress
from functools import partial

from starlette.responses import Response

from casework.console.visits import Visit, page
from casework.errors import NotFound
from casework.names import check_optional_name
from casework.runs import searching
from casework.runs.records import Run
from casework.tasks import searching as task_searching
from casework.tasks.records import Task

_MOST = 20


async def _show(visit: Visit) -> Response:
    app, text = visit.app, (check_optional_name(visit.query("q"), "the search") or "").strip()
    if not text:
        return visit.show("search.html", text="")
    run_ids, case_ids = await visit.read(partial(searching.named, text=text, limit=_MOST))
    may_be_hidden = searching.is_effect_key(text) and await visit.read(
        lambda tx, _: tx.is_encrypted
    )
    if may_be_hidden and visit.query("everywhere"):
        may_be_hidden = False
        run_ids += await visit.read(
            partial(searching.read_for_effect_key, key=text, everywhere=True)
        )
    runs: dict[str, Run] = {}
    tasks: dict[str, Task] = {}
    with suppress(NotFound):
        tasks[text.lower()] = await app.tasks.get(text.lower())
    for run_id in run_ids:
        with suppress(NotFound):  # a key outlives its run
            runs[run_id] = await app.runs.get(run_id)
            tasks |= {task.id: task for task in await app.tasks.list(run=run_id, limit=_MOST)}
    for case_id in case_ids:
        runs |= {run.id: run for run in await app.runs.list(case=case_id, limit=_MOST)}
        tasks |= {task.id: task for task in await app.tasks.list(case=case_id, limit=_MOST)}
    case_ids += (run.case_id for run in runs.values() if run.case_id)
    unread = []
    for view in ("pending", "decided", "expired", "cancelled"):
        ended = partial(task_searching.ended, wanted=task_searching.Ended(view))
        listing = task_searching.pending if view == "pending" else ended
        worded = await visit.read(partial(listing, text=text, limit=_MOST))
        tasks |= {task.id: task for task in worded}
        if worded.next:
            unread.append(view)
    tags = {
        f"{name}={value}"
        for run in runs.values()
        for name, value in run.tags.items()
        if text.casefold() in (value.casefold(), f"{name}={value}".casefold())
    }
    cases = [await app.cases.get(each) for each in list(dict.fromkeys(case_ids))[:_MOST]]
    return visit.show(
        "search.html",
        text=text,
        runs=list(runs.values())[:_MOST],
        tasks=list(tasks.values())[:_MOST],
        cases=cases,
        most=_MOST,
        tags=sorted(tags),
        unread=unread,
        read_all=may_be_hidden and not runs,
    )


routes = [page("/search", _show)]
