"""Serving under a path that a proxy has given the app."""

import re

from starlette.types import ASGIApp, Receive, Scope, Send

from casework.errors import Invalid


def check_root_path(path: str) -> str:
    if not isinstance(path, str) or not re.fullmatch(r"(/[\w~-][\w.~-]*)*/?", path, re.ASCII):
        raise Invalid(f"the root path must be a path such as /work, not {path!r:.100}")
    return path.rstrip("/")


class RootPath:
    """Works whether or not the proxy takes the prefix off."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not scope.get("root_path"):
            scope = {**scope, "root_path": self._prefix}
            if not f"{scope['path']}/".startswith(f"{self._prefix}/"):
                scope["path"] = self._prefix + scope["path"]
                if scope.get("raw_path"):
                    scope["raw_path"] = self._prefix.encode() + scope["raw_path"]
        await self._app(scope, receive, send)
