"""The routes for an operator's actions on runs, built from their declarations."""

import inspect
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import Field, create_model

from casework.access.records import TokenScope
from casework.clock import Duration
from casework.errors import Invalid
from casework.http.bodies import Body, GivenLimits, When
from casework.http.callers import Authenticated, Caller
from casework.http.routing import Routes
from casework.names import check_choice
from casework.runs.actions import Action, LimitValue, Parameter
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


def _keyword(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> Any:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)


def _add(action: Action) -> None:
    path = action.path or action.name.replace("_", "-")
    in_path = [each for each in action.parameters if f"{{{each.name}}}" in path]
    in_body = [each for each in action.parameters if each not in in_path]
    in_body = [each for each in in_body if each.name not in _FROM_TOKEN]
    members: dict[str, Any] = {each.name: _member(each) for each in in_body}
    model = create_model(f"{action.name.title().replace('_', '')}Run", __base__=Body, **members)

    async def endpoint(caller: Caller, body: Body, **named: Any) -> Any:
        return await action.method(
            caller.app.runs, **_arguments(action, caller, named | vars(body))
        )

    needs_body = any(each.required for each in in_body)
    parameters = [
        _keyword("caller", Authenticated),
        _keyword("id", str),
        *(_keyword(each.name, each.type) for each in in_path),
        _keyword("body", model) if needs_body else _keyword("body", model, model()),
    ]
    endpoint.__name__, endpoint.__doc__ = action.name, action.description
    vars(endpoint)["__signature__"] = inspect.Signature(
        parameters, return_annotation=action.returns
    )
    status = 200 if action.returns is Run else 201
    routes.post(f"/runs/{{id}}/{path}", TokenScope(action.scope), status=status)(endpoint)


for declared in ACTIONS:
    _add(declared)
