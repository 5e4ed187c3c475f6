"""Runs the checks in turn, each in tenants of its own, and removes those tenants afterwards."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from casework.api.app import App
from casework.clock import SECOND, Duration, from_duration
from casework.db import Database, Transaction
from casework.errors import Invalid, Unavailable
from casework.testing.conformance import (
    batches,
    cases,
    deadlines,
    events,
    everywhere,
    feed,
    flow,
    governance,
    inbox,
    journal,
    memory,
    tasks,
    timers,
)
from casework.testing.conformance.checks import Broken, Check
from casework.testing.conformance.environment import Environment, to_its_end

_SUBJECTS = (
    everywhere.checks,
    journal.checks,
    cases.checks,
    deadlines.checks,
    events.checks,
    timers.checks,
    tasks.checks,
    batches.checks,
    memory.checks,
    governance.checks,
    flow.checks,
    feed.checks,
    inbox.checks,
)
_UNWINDING_SECONDS = 15


@dataclass(frozen=True)
class Result:
    """How one check went.

    Attributes:
        name: The check's name.
        cost: What its failing would cost a user.
        problem: What was seen, or `None` if it passed.
        seconds: How long it took.
    """

    name: str
    cost: str
    problem: str | None
    seconds: float


@dataclass(frozen=True)
class Report:
    """True if every check passed, so `assert report, report` is a whole test.

    Attributes:
        results: One for each check that was run.
    """

    results: tuple[Result, ...]

    @property
    def failures(self) -> tuple[Result, ...]:
        """The results of the checks that failed."""
        return tuple(result for result in self.results if result.problem is not None)

    @property
    def summary(self) -> str:
        """One line that counts the checks that passed and failed."""
        ran, failed = len(self.results), len(self.failures)
        return f"{ran} check{'s' * (ran != 1)}: {ran - failed} passed, {failed} failed"

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        lines = [f"{each.name}: {each.problem}. Cost: {each.cost}." for each in self.failures]
        return "\n".join([*lines, self.summary])


def names() -> list[str]:
    """Lists the checks, as for a test of each.

    Returns:
        Their names, in the order in which they run.
    """
    return [check.name for check in _chosen(())]


def _chosen(only: Iterable[str]) -> list[Check]:
    wanted = {only} if isinstance(only, str) else set(only)
    known = [(subject.name, check) for subject in _SUBJECTS for check in subject.checks]
    if unknown := wanted - {name for subject, check in known for name in (subject, check.name)}:
        subjects = ", ".join(subject.name for subject in _SUBJECTS)
        raise Invalid(f"{min(unknown)!r} is neither a check nor one of the subjects {subjects}")
    return [check for subject, check in known if not wanted or wanted & {subject, check.name}]


async def run(
    db: str | os.PathLike[str],
    *,
    connect: Callable[[], Any] | None = None,
    only: Iterable[str] = (),
    timeout: Duration = 60,
    on_result: Callable[[Result], object] | None = None,
) -> Report:
    """Checks that a database keeps casework's promises, in tenants of its own.

    Args:
        db: The database's path or URL.
        connect: Makes a new object with `App`'s public methods that works on `db`.
        only: The checks and subjects to run. By default all.
        timeout: A check that takes longer than this fails.
        on_result: Hears of each check as it ends.

    Returns:
        A report that is true if every check passed.

    Raises:
        Invalid: A name in `only` is neither a check nor a subject.
        Unavailable: The database cannot be used.
    """
    chosen = _chosen(only)
    seconds = from_duration(timeout, "timeout", allow_zero=False) / SECOND
    database, prefix = App(db)._database, f"conformance-{os.urandom(8).hex()}"
    results: list[Result] = []
    tables: list[str] = []
    used: list[str] = []

    def is_not_ours(record: logging.LogRecord) -> bool:
        """Some checks make runs fail, which should alert nobody."""
        return not getattr(record, "tenant", "").startswith(prefix)

    (logger := logging.getLogger("casework.worker")).addFilter(is_not_ours)
    try:
        tables = await _tenant_tables(database)
        for number, check in enumerate(chosen):
            env = Environment(
                connect or (lambda: App(database.url)), database, f"{prefix}-{number}"
            )
            used += [env.tenant, env.other_tenant]
            began = time.monotonic()
            problem = await _problem(check, env, seconds)
            results.append(Result(check.name, check.cost, problem, time.monotonic() - began))
            if on_result:
                on_result(results[-1])
    finally:
        logger.removeFilter(is_not_ours)
        await to_its_end(_clean_up(database, tables, used, prefix))
    return Report(tuple(results))


async def _problem(check: Check, env: Environment, seconds: float) -> str | None:
    async def attempt() -> str | None:
        try:
            try:
                await check.body(env)
            finally:
                await to_its_end(env.close())
        except Broken as broken:
            return str(broken)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None

    task = asyncio.create_task(attempt())
    try:
        finished, _ = await asyncio.wait([task], timeout=seconds)
    finally:
        if task.cancel():
            await to_its_end(asyncio.wait([task], timeout=_UNWINDING_SECONDS))
    if not finished:
        return f"it did not finish within {seconds:g} seconds"
    return "it was cancelled from within" if task.cancelled() else task.result()


async def _clean_up(database: Database, tables: list[str], used: list[str], prefix: str) -> None:
    try:
        if used:
            await _remove_tenants(database, tables, used)
    except Unavailable as error:
        raise Unavailable(f"the tenants {prefix}-* could not be removed: {error}") from error
    finally:
        await database.close()


_IN_SQLITE = (
    "SELECT m.name FROM sqlite_master m JOIN pragma_table_info(m.name) c"
    " WHERE m.type = 'table' AND c.name = 'tenant'"
)
_IN_POSTGRES = (
    "SELECT table_name FROM information_schema.columns JOIN information_schema.tables"
    " USING (table_schema, table_name)"
    " WHERE table_schema = 'casework' AND column_name = 'tenant' AND table_type = 'BASE TABLE'"
)


async def _tenant_tables(database: Database) -> list[str]:
    sql = _IN_POSTGRES if "://" in database.url else _IN_SQLITE
    return [name for (name,) in await database.read(lambda tx: tx.all(sql))]


async def _remove_tenants(
    database: Database, tables: Sequence[str], tenants: Sequence[str]
) -> None:
    def delete(tx: Transaction) -> None:
        for table in tables:
            quoted = table.replace('"', '""')
            tx.among(f'DELETE FROM "{quoted}" WHERE tenant IN ({{}})', (), tenants)

    await database.write(delete)
