"""One search for tasks, cases and runs."""

import re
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
_EFFECT_KEY = re.compile(r"[0-9a-fA-F]{32}")


async def _show(visit: Visit) -> Response:
    app, text = visit.app, (check_optional_name(visit.query("q"), "the search") or "").strip()
    if not text:
        return visit.show("search.html", text="")
    run_ids, case_ids = await visit.read(partial(searching.named, text=text, limit=_MOST))
    may_be_key = bool(_EFFECT_KEY.fullmatch(text)) and not (run_ids or case_ids)
    everywhere = bool(visit.query("everywhere"))
    if may_be_key:
        run_ids = await visit.read(
            partial(searching.with_effect_key, key=text, everywhere=everywhere)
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
    decided = task_searching.Ended("decided")
    for worded in (
        await visit.read(partial(task_searching.pending, text=text, limit=_MOST)),
        await visit.read(partial(task_searching.ended, wanted=decided, text=text, limit=_MOST)),
    ):
        tasks |= {task.id: task for task in worded}
    cases = [await app.cases.get(each) for each in list(dict.fromkeys(case_ids))[:_MOST]]
    return visit.show(
        "search.html",
        text=text,
        runs=list(runs.values())[:_MOST],
        tasks=list(tasks.values())[:_MOST],
        cases=cases,
        most=_MOST,
        read_all=may_be_key and not (runs or everywhere),
    )


routes = [page("/search", _show)]
