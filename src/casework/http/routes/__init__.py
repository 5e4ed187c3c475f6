"""The routes, with a module or package for each subject. They only call the library."""

from casework.http.routes import (
    cases,
    deadlines,
    erasure,
    events,
    feed,
    graphs,
    inbox,
    memory,
    runs,
    schedules,
    server,
    tasks,
)
from casework.http.routes.events import webhooks
from casework.http.routes.runs import actions, updates

_SUBJECTS = (
    *(runs.routes, actions.routes, events.routes, webhooks.routes, inbox.trust_task_routes),
    *(tasks.routes, cases.routes, deadlines.routes, memory.routes, *erasure.ALL),
    *(graphs.routes, graphs.run_routes, feed.routes, inbox.routes, server.routes),
    *(schedules.routes, updates.routes),
)
ALL = [route for subject in _SUBJECTS for route in subject.all]
