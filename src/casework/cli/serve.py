"""`casework serve`."""

import asyncio
import gc
import ipaddress
import logging
import os
import shlex
import socket
import tomllib
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from casework import http
from casework.api.app import App
from casework.cli import service
from casework.cli.commands import Invocation
from casework.cli.options import AppName
from casework.cli.output import Output, without_password
from casework.errors import Invalid
from casework.extras import needs

logger = logging.getLogger("casework.http")

_GRACE_SECONDS = 5


async def serve(
    cli: Invocation,
    app_name: AppName,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 opens it to other machines.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65_535, help="0 picks a free one.")
    ] = 8000,
    with_worker: Annotated[
        bool, typer.Option("--worker/--no-worker", help="Whether to run a worker too.")
    ] = True,
    max_body: Annotated[
        int, typer.Option(metavar="BYTES", help="The largest body of a request.")
    ] = http.MAX_BODY,
    rate: Annotated[
        int, typer.Option(metavar="N", help="Requests a second for each token.")
    ] = http.RATE,
    root_path: Annotated[
        str | None, typer.Option(metavar="PATH", help="The path under which a proxy serves it.")
    ] = None,
    sso: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The settings of single sign-on, as TOML.")
    ] = None,
    idle: Annotated[
        int, typer.Option(metavar="SECONDS", help="How long an unused login lasts.")
    ] = http.IDLE_SECONDS,
) -> None:
    """Serve the HTTP API and the console, and run a worker, until stopped.

    It serves all tenants: each request's token names one. It stops as a worker does.
    """
    await run_server(
        cli.app,
        host,
        port,
        cli.out,
        with_worker=with_worker,
        max_body=max_body,
        rate=rate,
        root_path=root_path or "",
        sso=_sign_on(sso) if sso else None,
        idle=idle,
    )


def _sign_on(path: Path) -> http.SingleSignOn:
    secret: dict[str, Any] = {"client_secret": os.environ.get("CASEWORK_SSO_SECRET")}
    try:
        return http.SingleSignOn(**secret | tomllib.loads(path.read_text("utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        raise Invalid(f"cannot use {path} for single sign-on: {error}") from None


async def run_server(
    app: App,
    host: str,
    port: int,
    out: Output,
    *,
    with_worker: bool = True,
    **options: Any,
) -> None:
    """Returns after SIGTERM or Ctrl-C. `options` are those of `http.asgi`."""
    with needs("server", "casework serve"):
        import uvicorn

    class Server(uvicorn.Server):
        @contextmanager
        def capture_signals(self) -> Iterator[None]:
            """Its own handlers would end the process before the worker has stopped."""
            yield

    # No access log: a URL can hold a subject's name, or a search.
    config = uvicorn.Config(
        http.asgi(app, **options),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = Server(config)
    service.log_to_stderr(as_json=out.as_json)
    stop = service.stop_on_signal()
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(service.listen(host, port))
        can_log_in = bool(options.get("sso") or await app.tokens.list(limit=1))
        if with_worker:
            await stack.enter_async_context(app.worker())
        # What is loaded by now stays, and going over it was a tenth of a request's cost.
        gc.freeze()
        stack.callback(gc.unfreeze)
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: stop.set())
        _announce(app, listener, out, can_log_in=can_log_in)
        await stop.wait()
        logger.info("stopping: requests and effects may finish; signal again to stop now")
        server.should_exit = True
        await serving
    service.exit_soon()


def _announce(app: App, listener: socket.socket, out: Output, *, can_log_in: bool) -> None:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if not address.is_loopback:
        logger.warning(
            "other machines can connect, and tokens travel in the clear: put TLS in front"
        )
    if address.is_unspecified:
        host = "localhost"
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if out.as_json:
        out.json({"url": url, "console": f"{url}/console", "openapi": f"{url}/openapi.json"})
        return
    out.verbatim(f"Console: {url}/console")
    out.verbatim(f"API:     {url}/v1, described at {url}/openapi.json", style="")
    if not can_log_in:
        where = ["--db", without_password(app._database.url)]
        where += [] if app.tenant == "default" else ["--tenant", app.tenant]
        out.text()
        out.text("To log in, make a token and paste it into the console's login page:")
        out.verbatim(f"  casework tokens create --actor YOUR_NAME {shlex.join(where)}")
