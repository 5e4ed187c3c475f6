"""The routes, one module a subject. They only call the library."""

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
    server,
    steering,
    tasks,
    trust_tasks,
    webhooks,
)

_SUBJECTS = (
    *(runs.routes, steering.routes, events.routes, webhooks.routes, trust_tasks.routes),
    *(tasks.routes, cases.routes, deadlines.routes, memory.routes, *erasure.ALL),
    *(graphs.routes, graphs.run_routes, feed.routes, inbox.routes, server.routes),
)
ALL = [route for subject in _SUBJECTS for route in subject.all]
