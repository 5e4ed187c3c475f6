"""The HTTP API and the console, as an ASGI app. They need the extra `server`."""

from typing import TYPE_CHECKING

from casework.api.app import App
from casework.extras import needs
from casework.names import check_count

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["asgi"]

MAX_BODY = 1024 * 1024
RATE = 1000


def asgi(app: App, *, max_body: int = MAX_BODY, rate: int = RATE) -> "FastAPI":
    """Makes the HTTP API and the console for an app. It runs no worker.

    Args:
        app: The app to serve, for all of its tenants.
        max_body: The largest request body, in bytes.
        rate: How many requests a second each token may make.

    Returns:
        An ASGI app to serve, or to mount under any prefix.
    """
    with needs("server", "the HTTP API"):
        from casework.http.assembly import assemble
    return assemble(
        app, check_count(max_body, "max_body", 1, 2**30), check_count(rate, "rate", 1, 10**9)
    )
