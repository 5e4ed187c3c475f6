"""The routes for an operator's actions on runs, built from their declarations."""

import inspect
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import Field, create_model

from casework.access.records import TokenScope
from casework.clock import Duration
from casework.errors import Conflict, Invalid
from casework.http.bodies import Body, GivenLimits, Instant, When
from casework.http.callers import Authenticated, Caller
from casework.http.routing import Routes
from casework.names import check_choice
from casework.runs.actions import Action, LimitValue, Parameter, keyword
from casework.runs.bulk import BULK_ACTIONS
from casework.runs.records import Run
from casework.runs.steering import ACTIONS

routes = Routes("runs", "run")

_AS_JSON: dict[Any, Any] = {
    datetime | Duration: When,
    Mapping[str, Any]: dict[str, Any],
    LimitValue: Any,
}
#: Who acts is never in a request: it is the token's holder.
_FROM_TOKEN = ("by", "actor")


def _member(parameter: Parameter) -> tuple[Any, Any]:
    json_type = _AS_JSON.get(parameter.type, parameter.type)
    default = ... if parameter.required else parameter.default
    annotation = json_type | None if parameter.nullable else json_type
    return annotation, Field(default, description=parameter.help)


def _limit(name: str, value: Any) -> Any:
    check_choice(name, GivenLimits.model_fields, "the limit")
    try:
        return getattr(GivenLimits.model_validate({name: value}), name)
    except ValueError:
        raise Invalid(f"old and new must be values of the limit {name}") from None


def _arguments(action: Action, caller: Caller, given: dict[str, Any]) -> dict[str, Any]:
    for each in action.parameters:
        if each.name in _FROM_TOKEN:
            given[each.name] = getattr(caller, each.name)
        elif each.type is LimitValue:
            given[each.name] = _limit(given["name"], given[each.name])
    return given


class Filter(Body):
    """The filters of the listing. Give at least one."""

    status: str | None = None
    workflow: str | None = None
    case: str | None = None
    parent: str | None = None
    ancestor: str | None = None
    search: str | None = None
    tags: dict[str, str] | None = None
    since: Instant | None = None
    until: Instant | None = None
    error: str | None = None


class Bulk(Body):
    # In the body, where a misspelt filter is refused. A query would ignore it, and match more.
    filter: Filter
    count: int | None = Field(None, description="Nothing is done unless this many runs match.")


def _model(action: Action, suffix: str, base: type[Body], path: str = "") -> type[Body]:
    in_body = (each for each in action.parameters if f"{{{each.name}}}" not in path)
    members: dict[str, Any] = {
        each.name: _member(each) for each in in_body if each.name not in _FROM_TOKEN
    }
    return create_model(action.name.title().replace("_", "") + suffix, __base__=base, **members)


def _post(
    path: str, action: Action, endpoint: Any, model: type[Body], *in_path: Any, **options: Any
) -> None:
    needs_body = any(each.is_required() for each in model.model_fields.values())
    body = keyword("body", model) if needs_body else keyword("body", model, model())
    endpoint.__name__, endpoint.__doc__ = action.name, action.description
    endpoint.__signature__ = inspect.Signature(
        [keyword("caller", Authenticated), *in_path, body], return_annotation=action.returns
    )
    routes.post(path, TokenScope(action.scope), **options)(endpoint)


def _add_on_one(action: Action) -> None:
    async def endpoint(caller: Caller, body: Body, **in_path: Any) -> Any:
        arguments = _arguments(action, caller, in_path | vars(body))
        return await action.method(caller.app.runs, **arguments)

    path = "/runs/{id}/" + (action.path or action.name.replace("_", "-"))
    named = [
        keyword(each.name, each.type) for each in action.parameters if f"{{{each.name}}}" in path
    ]
    model, status = _model(action, "Run", Body, path), 200 if action.returns is Run else 201
    _post(path, action, endpoint, model, keyword("id", str), *named, status=status)


def _add_on_many(action: Action) -> None:
    async def endpoint(caller: Caller, body: Bulk) -> Any:
        runs = await caller.app.runs.matching(**vars(body.filter)).snapshot()
        if body.count not in (None, actual := await runs.count()):
            problem = f"{actual:,} run(s) match, not {body.count:,}, so nothing was done"
            raise Conflict(problem, expected=body.count, actual=actual)
        given = {name: value for name, value in body if name not in Bulk.model_fields}
        return await action.method(runs, **_arguments(action, caller, given))

    path, model = f"/runs/matching/{action.name}", _model(action, "Runs", Bulk)
    _post(path, action, endpoint, model, named=f"runs_matching_{action.name}")


for declared in BULK_ACTIONS:  # first, or "matching" would be taken for a run's id
    _add_on_many(declared)
for declared in ACTIONS:
    _add_on_one(declared)
