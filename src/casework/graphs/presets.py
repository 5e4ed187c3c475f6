"""Presets: a named configuration and limits with which to start one revision."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from casework import codec
from casework.db import Transaction
from casework.db.transaction import Row
from casework.errors import Invalid, NotFound
from casework.graphs import reading, revisions, secrets
from casework.graphs.reading import format_place
from casework.graphs.records import Preset
from casework.paging import Page, make_page, start_after
from casework.runs.limits import Limits, check_limits
from casework.session import Scope

_SELECT = (
    "SELECT graph, name, generation, revision, content FROM graph_presets"
    " WHERE tenant = ? AND graph = ? AND content IS NOT NULL"
)


def content(config: Mapping[str, Any] | None, limits: Limits | None) -> dict[str, Any]:
    if config is not None and not isinstance(config, Mapping):
        raise Invalid(f"config must be a mapping, not {type(config).__name__}")
    data = reading.as_data(config or {})
    if places := list(secrets.in_data(data, ("config",))):
        raise Invalid(f"{', '.join(map(format_place, places[:5]))}: {secrets.ADVICE}")
    given = asdict(check_limits(limits) or Limits())
    return {"config": data, "limits": {k: _as_json(v) for k, v in given.items() if v is not None}}


def _as_json(limit: Any) -> Any:
    if isinstance(limit, datetime):
        raise Invalid("a preset is for many runs: its deadline must be a duration, not an instant")
    if isinstance(limit, timedelta):
        return limit.total_seconds()
    return str(limit) if isinstance(limit, Decimal) else limit


def limits_of(preset: Preset) -> Limits:
    amounts: dict[str, Any] = {
        key: Decimal(str(v)) for key, v in preset.limits.items() if key.endswith("spend")
    }
    return Limits(**preset.limits | amounts)


def _preset(row: Row) -> Preset:
    graph, name, generation, revision, stored = row
    parts = codec.typed(stored, dict[str, dict[str, Any]], f"the preset {name} of {graph}")
    return Preset(graph, name, generation, revision, parts["config"], parts["limits"])


def _find(tx: Transaction, scope: Scope, graph: str, name: str) -> Preset | None:
    found = tx.one(f"{_SELECT} AND name = ?", scope.tenant, graph, name)
    return _preset(found) if found else None


def get(tx: Transaction, scope: Scope, graph: str, name: str) -> Preset:
    if found := _find(tx, scope, graph, name):
        return found
    raise NotFound(f"the graph {graph} has no preset {name!r}", what="preset", id=name)


def page(tx: Transaction, scope: Scope, graph: str, limit: int, after: str | None) -> Page[Preset]:
    revisions.graph(tx, scope, graph)
    [last] = start_after(after, "")
    sql = f"{_SELECT} AND name > ? ORDER BY name LIMIT ?"
    found = tx.all(sql, scope.tenant, graph, last, limit + 1)
    return make_page(found, limit, _preset, lambda row: row[1:2])


def _locked(
    tx: Transaction, scope: Scope, graph: str, name: str, generation: int | None
) -> Preset | None:
    revisions.lock(tx, scope.tenant, [graph])
    found = _find(tx, scope, graph, name) if generation is None else get(tx, scope, graph, name)
    if found and found.generation != generation:
        raise revisions.stale(f"the preset {name} of {graph}", generation, found.generation)
    return found


def put(
    tx: Transaction,
    scope: Scope,
    graph: str,
    name: str,
    parts: dict[str, Any],
    number: int | None,
    generation: int | None,
) -> Preset:
    earlier = _locked(tx, scope, graph, name, generation)
    number, _ = revisions.resolve(
        tx, scope, graph, number or (earlier.revision if earlier else None)
    )
    if misfit := revisions.plan(tx, scope, graph, number).configured(parts["config"])[1]:
        raise Invalid(f"the configuration of {graph} {misfit}")
    tx.execute(
        "INSERT INTO graph_presets (tenant, graph, name, generation, revision, content)"
        " VALUES (?, ?, ?, 1, ?, ?) ON CONFLICT (tenant, graph, name) DO UPDATE SET"
        " generation = graph_presets.generation + 1, revision = excluded.revision,"
        " content = excluded.content",
        *(scope.tenant, graph, name, number, codec.dump(parts)),
    )
    return get(tx, scope, graph, name)


def delete(tx: Transaction, scope: Scope, graph: str, name: str, generation: int) -> None:
    """The row stays, so that a new preset of that name never repeats a generation."""
    _locked(tx, scope, graph, name, generation)
    sql = "UPDATE graph_presets SET content = NULL WHERE tenant = ? AND graph = ? AND name = ?"
    tx.execute(sql, scope.tenant, graph, name)
