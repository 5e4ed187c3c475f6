"""The console: pages for approvers and operators, drawn on the server. They need no script."""

from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.routing import Route

from casework.access.logins import Logins
from casework.access.sign_on import SingleSignOn
from casework.api.app import App
from casework.console import login, problems, rendering, sign_on
from casework.console.pages import (
    activity,
    cases,
    deadlines,
    erasure,
    events,
    graphs,
    holds,
    memory,
    operations,
    overview,
    run,
    runs,
    search,
    task,
    tasks,
)
from casework.errors import CaseworkError

_MAX_FORM_BYTES = 1024 * 1024
_PAGES = (
    *(overview, search, tasks, task, cases, deadlines, runs, run, activity, operations, events),
    *(memory, erasure, holds, graphs),
)


def mount(api: FastAPI, app: App, sso: SingleSignOn | None, idle: int) -> None:
    """Adds the pages under /console, and a redirect to them from /."""
    console = Starlette(
        routes=[
            Route("/console.css", rendering.asset("console.css", "text/css")),
            Route("/icon.svg", rendering.asset("icon.svg", "image/svg+xml")),
            Route("/console.js", rendering.asset("console.js", "text/javascript")),
            *login.routes,
            *(sign_on.routes(sso) if sso else ()),
            *(route for page in _PAGES for route in page.routes),
        ],
        exception_handlers=dict.fromkeys([CaseworkError, HTTPException, Exception], problems.page),
        max_body_size=_MAX_FORM_BYTES,
    )
    console.state.casework, console.state.sso = app, sso
    console.state.logins = Logins(app._session, idle)
    for path in ("/", "/console"):
        api.add_route(path, _to_overview, include_in_schema=False)
    api.mount("/console", console)


async def _to_overview(request: Request) -> RedirectResponse:
    return RedirectResponse(rendering.link(request, "/console/"))
