"""Prepares a graph's run: from a revision or a preset, or to continue an exhausted loop."""

from dataclasses import replace
from typing import Any

from casework import subjects
from casework.db import Transaction
from casework.engine.definitions.registry import Registry
from casework.errors import Conflict, Invalid, NotFound
from casework.graphs import plans, presets, progress, revisions
from casework.graphs.interpreter import INTERPRETER
from casework.graphs.setups import Setup
from casework.journal import rows
from casework.journal.rows import Naming, RunRow, RunStatus
from casework.memory import references
from casework.runs import limits
from casework.runs.audit import Attribution
from casework.runs.limits import Limits
from casework.runs.starting import Launch
from casework.session import Scope


def chosen(
    tx: Transaction, scope: Scope, name: str, number: int | None, preset_name: str | None
) -> tuple[Setup, Limits | None]:
    """The setup of a run, still without its input, and the preset's limits."""
    if number and preset_name:
        raise Invalid("a preset names its own revision: give one of the two")
    graph = revisions.graph(tx, scope, name)
    preset = None if preset_name is None else presets.get(tx, scope, name, preset_name)
    wanted = preset.revision if preset else number or graph.active
    if graph.archived or wanted is None:
        why = "is archived" if graph.archived else "has no active revision"
        raise NotFound(f"the graph {name} {why}", what="workflow", id=name)
    _, digest = revisions.resolve(tx, scope, name, wanted)
    setup = Setup(digest, revisions.contents(tx, scope, digest), revision=wanted)
    if preset is None:
        return setup, None
    setup = replace(setup, preset=preset.name, preset_generation=preset.generation)
    return replace(setup, config=preset.config), presets.limits_of(preset)


def continuation(
    tx: Transaction, scope: Scope, registry: Registry, run_id: str, passes: int, by: str | None
) -> tuple[Launch, dict[str, Any]]:
    """The run that continues an exhausted one, and its options. Its key allows only one."""
    row, attribution = rows.get(tx, scope.tenant, run_id), Attribution.of(by, None)
    past = progress.Progress(tx, row)
    if row.status is not RunStatus.FAILED or past.exhaustion is None or row.cancel:
        problem = f"only an exhausted run can be continued, and run {run_id} is {row.status}"
        raise Conflict(problem + (" for another reason" if row.problem else ""), run_id=run_id)
    if row.spoiled:
        raise rows.forgotten(run_id)
    resume = past.exhaustion | {"predecessor": run_id, "passes": passes, "by": attribution.by}
    contents = plans.closure(past.plan.digest, past.contents.__getitem__)
    setup = replace(past.setup, digest=past.plan.digest, contents=contents, resume=resume)
    first = setup.launch(registry, INTERPRETER, replace(limits.of_run(tx, row), deadline=None))

    def along(tx: Transaction, new: RunRow) -> None:
        if rows.lock(tx, row.tenant, run_id).erased:  # since it was read
            raise rows.forgotten(run_id)
        # It holds the old run's values, so erasing a memory or a subject must find it too.
        subjects.copy_links(tx, row.tenant, run_id, new.id)
        references.copy_readings(tx, row.tenant, run_id, new.id)
        if first.along:
            first.along(tx, new)

    starter = by or row.started_by or attribution.by
    earlier = dict.fromkeys([*past.ledger.earlier_starters, row.started_by])
    others = tuple(name for name in earlier if name and name != starter)
    return first._replace(along=along, earlier_starters=others), {
        "key": progress.continuation_key(run_id),
        "by": starter,
        "case": row.case_id,
        "subject": row.subject,
        "label": row.label,
        "priority": row.priority,
        "exclusive": None if row.naming == Naming.DETACHED else row.exclusive,
    }
