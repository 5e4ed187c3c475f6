"""`casework worker`."""

import logging
import os
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from casework.cli import options, reloading, service
from casework.cli.commands import Invocation
from casework.cli.options import AppName

logger = logging.getLogger("casework.worker")


async def worker(
    cli: Invocation,
    app_name: AppName,
    concurrency: Annotated[int, typer.Option(metavar="N", help="Runs at once.")] = 100,
    lease: Annotated[
        float, options.duration("Others take over its runs after so long a silence.")
    ] = 15,
    grace: Annotated[
        float, options.duration("How long effects in flight may go on once it is told to stop.")
    ] = 60,
    threads: Annotated[int, typer.Option(metavar="N", help="`def` calls at once.")] = 32,
    retain: Annotated[
        float | None, options.age("Prune runs and cases that ended longer ago than this.")
    ] = None,
    health_port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65_535, help="Serve /healthz on this port."),
    ] = None,
    health_host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 opens /healthz to other machines.")
    ] = "127.0.0.1",
    reload: Annotated[
        bool,
        typer.Option(
            "--reload", help="For development: restart when a .py file below here changes."
        ),
    ] = False,
) -> None:
    """Run an app's workflows until stopped.

    A worker serves all tenants, and logs to standard error. On SIGTERM or Ctrl-C it starts nothing
    new, lets effects finish, hands its runs back and exits with 0. A second signal stops it at
    once, and leaves the effects in flight in doubt.
    """
    working = cli.app.worker(
        concurrency=concurrency, lease=lease, grace=grace, threads=threads, retain=retain
    )
    service.log_to_stderr(as_json=cli.out.as_json)
    if reload and not reloading.is_supervised():
        await reloading.supervise()
        return
    stop = service.stop_on_signal()
    if reload:
        reloading.end_with_supervisor(stop)
    async with AsyncExitStack() as stack:
        if health_port is not None:
            from casework.cli import health

            stack.enter_context(health.serving(health_host, health_port, working.health))
        await stack.enter_async_context(working)
        if cli.tenant is not None:
            logger.warning("--tenant does not narrow a worker: it serves all tenants")
        logger.info("worker ready: %s, process %d", app_name, os.getpid())
        await stop.wait()
        logger.info("stopping: effects have %g seconds to finish; signal again to stop now", grace)
    logger.info("worker stopped")
    service.exit_soon()
