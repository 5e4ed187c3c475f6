"""Replays live runs against the code at hand, and writes nothing."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from casework import codec
from casework.codec.secrets import masked
from casework.db import Database, Transaction
from casework.engine.core.state import RunState
from casework.engine.definitions.registry import Registry
from casework.engine.guard import io
from casework.engine.guard.refusals import CannotReplay
from casework.engine.worker.loading import Loaded, load_all
from casework.errors import Corrupt
from casework.journal import chain, rows
from casework.journal.rows import LIVE, Cancel, RunRow


@dataclass(frozen=True)
class Stranded:
    """A live run that this code could not carry on.

    Attributes:
        tenant: The run's tenant.
        run_id: Its id.
        workflow: The name of its workflow.
        reason: What does not fit.
    """

    tenant: str
    run_id: str
    workflow: str
    reason: str


@dataclass(frozen=True)
class CheckReport:
    """What `app.check` found. It is true if no run is stranded or would be refused.

    Attributes:
        checked: How many live runs were checked.
        stranded: Those that this code could not carry on.
        foreign: For each workflow that this app lacks, how many live runs it has.
        refused: For each workflow whose new runs would be refused before their first call, why.
    """

    checked: int
    stranded: tuple[Stranded, ...]
    foreign: dict[str, int]
    refused: dict[str, str]

    def __bool__(self) -> bool:
        return not (self.stranded or self.refused)


def _next_tenant(tx: Transaction, after: str) -> str | None:
    tenant: str | None = tx.all("SELECT min(tenant) FROM runs WHERE tenant > ?", after)[0][0]
    return tenant


def _live_runs(tx: Transaction) -> list[tuple[str, str]]:
    """In one snapshot, so that a run which changes its status meanwhile is not missed."""
    keys, tenant = [], _next_tenant(tx, "")
    while tenant is not None:
        for status in LIVE:
            sql = "SELECT tenant, id FROM runs WHERE tenant = ? AND status = ?"
            keys += [(tenant, id) for _, id in tx.all(sql, tenant, str(status))]
        tenant = _next_tenant(tx, tenant)
    return keys


def _runs_no_code(row: RunRow) -> bool:
    return row.is_final or bool(row.spoiled) or row.cancel == Cancel.FORCED


def _lacking(tx: Transaction, row: RunRow, registry: Registry) -> str | None:
    """What this app lacks for one of its runs. A graph's run is one if they share a handler."""
    if not row.is_of_graph:
        version = f"version {row.version}" if row.version else "the unversioned one"
        ours = registry.has(row.workflow)
        return f"it needs {version}, which this app no longer has" if ours else None
    sql = "SELECT needs FROM graph_queues WHERE tenant = ? AND queue = ?"
    try:
        [(stored,)] = tx.all(sql, row.tenant, row.queue)
        calls, workflows = codec.typed(stored, tuple[list[str], list[str]], row.queue)
    except (Corrupt, ValueError):
        return "the list of the handlers that its graph needs is damaged"
    missing = [name for name in calls if name not in registry.calls]
    missing += [name for name in workflows if not registry.has(name)]
    if not missing:
        return "it needs casework[graphs], which is not installed"
    if len(missing) == len(calls) + len(workflows):
        return None
    return f"its graph needs {', '.join(missing):.300}, which this app no longer has"


def _load(tx: Transaction, key: tuple[str, str], registry: Registry) -> RunRow | Loaded | Exception:
    row = rows.get(tx, *key)
    if _runs_no_code(row) or row.queue not in registry.workflows:
        return row
    return load_all([(row, chain.START, False)], tx)[0]


def _replay(loaded: Loaded, registry: Registry, answer: asyncio.Future[str | None]) -> None:
    """From a plain callback, since a run's loop cannot be drained inside a task."""
    try:
        state = RunState(loaded.row, registry, loaded.records[0], strict=True)
        try:
            state.replay(loaded.records)
            problem = state.problem or state.instance.misfit()
        finally:
            state.instance.drop()
        words = [problem.problem, problem.detail] if problem else []
        answer.set_result(masked(": ".join(filter(None, words))) or None)
    except Exception as error:
        answer.set_exception(error)


async def check(
    database: Database, registry: Registry, progress: Callable[[int, int], None]
) -> CheckReport:
    io.install()
    loop = asyncio.get_running_loop()
    checked, stranded, foreign = 0, [], dict[str, int]()
    keys = await database.read(_live_runs)
    for done, key in enumerate(keys):
        progress(done, len(keys))
        reason: str | None
        found = await database.read(partial(_load, key=key, registry=registry))
        if isinstance(found, Exception):
            if not isinstance(found, Corrupt):
                raise found
            found, reason = (
                await database.read(partial(rows.get, tenant=key[0], run_id=key[1])),
                str(found),
            )
        elif isinstance(found, Loaded):
            loop.call_soon(_replay, found, registry, answer := loop.create_future())
            found, reason = found.row, await answer
        elif _runs_no_code(found):
            continue
        elif not (reason := await database.read(partial(_lacking, row=found, registry=registry))):
            foreign[found.workflow] = foreign.get(found.workflow, 0) + 1
            continue
        checked += 1
        if reason:
            stranded.append(Stranded(found.tenant, found.id, found.workflow, reason))
    return CheckReport(checked, tuple(stranded), foreign, _refused(registry))


def _refused(registry: Registry) -> dict[str, str]:
    refused = {}
    for queue, workflow in registry.workflows.items():
        try:
            if registry.has(workflow.name) and registry.workflow(workflow.name).queue == queue:
                workflow.must_be_watched(registry.context_class)
        except CannotReplay as refusal:
            refused[workflow.name] = refusal.problem
    return refused
