"""Puts the routes, the console, the limits and the error handlers together."""

from importlib import metadata
from typing import Any

from fastapi import FastAPI

from casework import console
from casework.access.sign_on import SingleSignOn
from casework.api.app import App
from casework.http import problems
from casework.http.limits import Limits
from casework.http.lookups import Lookups
from casework.http.root_path import RootPath, check_root_path
from casework.http.routes import ALL
from casework.http.routes.server import Health
from casework.inbox import documents


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        description = super().openapi()
        components = description["components"]
        components["schemas"]["Problem"] = problems.SCHEMA
        runs = components["schemas"]["Case"]["properties"]["runs"]
        runs |= runs.pop("anyOf", [{}])[0]  # it is None only in a workflow
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return description


def assemble(
    app: App, max_body: int, rate: int, root_path: str, sso: SingleSignOn | None, idle: int
) -> FastAPI:
    documents.handlers(app._registry)  # a mistake in `trust_task=` shows now, and not to a sender
    api = _Api(
        title="casework",
        summary="Workflows that survive crashes and never pay twice.",
        version=metadata.version("casework"),
        # FastAPI's pages would fetch scripts from other hosts, and its logs could quote bodies.
        docs_url=None,
        redoc_url=None,
        telemetry={"logs": False},
        redirect_slashes=False,
        exception_handlers=problems.HANDLERS,
    )
    api.state.casework, api.state.health = app, Health(app)
    api.state.lookups = Lookups(lambda secret: app.tokens.authenticate(secret))
    api.router.routes.extend(ALL)
    console.mount(api, app, sso, idle)
    api.add_middleware(Limits, max_body=max_body, rate=rate)
    if prefix := check_root_path(root_path):
        api.add_middleware(RootPath, prefix=prefix)
    return api
