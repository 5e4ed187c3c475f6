"""A tool that is no effect of the app's, made into one for a single call."""

import inspect
import keyword
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from casework import codec
from casework.errors import Invalid
from casework.integrations.agents import engine
from casework.integrations.agents.engine import CallDefinition

_Parameter = inspect.Parameter
# JSON-RPC's codes for an invalid request, an unknown method and invalid parameters.
_MALFORMED = (-32600, -32601, -32602)


class Refused(Exception):
    """The tool has said for certain that it did nothing. It carries what the model is told."""

    def __init__(self, answer: Any) -> None:
        super().__init__(answer)
        self.answer = answer


class NotConnected(ConnectionError):
    """The tool's server could not be reached, so nothing was sent."""


def define(
    name: str, work: engine.Work, arguments: Mapping[str, Any], options: Mapping[str, Any]
) -> CallDefinition:
    """Its parameters are the tool's, for `check`, `locks`, an approval and an operator to see."""

    async def tool(*args: Any, **kwargs: Any) -> Any:
        with engine.setting(engine.intercept, refuse, None):
            result = await work()
        if refusals:  # which the tool has caught
            raise refusals[0]
        return result

    async def refuse(inner: CallDefinition, *_: Any) -> Any:
        refusals.append(nested(name, inner.name))
        raise refusals[-1]

    refusals: list[Invalid] = []
    vars(tool)["__signature__"] = _signature(arguments)
    options = {
        **options,
        "fails_on": (Refused, *_classes(options.get("fails_on", ()))),
        "retry_on": (NotConnected, *_classes(options.get("retry_on", ()))),
    }
    if check := options.get("check"):
        options["check"] = _by_name(check, name, arguments)
    return engine.define_effect(name, tool, options)


def nested(tool: str, effect: str) -> Invalid:
    return Invalid(
        f"the tool {tool} is an effect itself, and cannot call the effect {effect}: leave the tool"
        " plain, and give that effect the approval and the other options"
    )


def _classes(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) else (given,)


def _by_name(check: Callable[..., Any], name: str, arguments: Mapping[str, Any]) -> Any:
    """A check takes those of the tool's arguments that it names."""
    signature = inspect.signature(check)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    names = [each for each in arguments if takes_all or each in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError:
        known = ", ".join(arguments)
        raise Invalid(f"the check of {name} may take only these arguments: {known}") from None
    return lambda **given: check(**{each: given[each] for each in names})


def _signature(arguments: Mapping[str, Any]) -> inspect.Signature:
    names = filter(_is_parameter, arguments)
    parameters = [_Parameter(name, _Parameter.KEYWORD_ONLY) for name in names]
    if not all(map(_is_parameter, arguments)):
        parameters.append(_Parameter("other_arguments", _Parameter.VAR_KEYWORD))
    return inspect.Signature(parameters)


def _is_parameter(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def defaults_in(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Of the arguments that a JSON Schema lets the model leave out."""
    properties, required = schema.get("properties") or {}, schema.get("required") or ()
    optional = {name: each for name, each in properties.items() if name not in required}
    return {
        name: each.get("default") if isinstance(each, Mapping) else None
        for name, each in optional.items()
    }


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def storable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A tool may take what an effect cannot store. Its JSON then stands in for it in the record."""
    kept = {}
    for name, value in arguments.items():
        try:
            kept[name] = codec.Snapshot(value, name).copy()
        except Invalid:
            kept[name] = to_jsonable_python(value, serialize_unknown=True, bytes_mode="base64")
    return kept


def restorable(value: Any) -> Any:
    """A value that a replay could not rebuild is kept as its text, as a model sees it."""
    try:
        codec.decode(codec.encode(value, None, "a result"), codec.ANY, "a result")
    except Invalid:
        return str(value)
    return value


def as_data(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Without classes, which a step's result has no annotation to name."""
    trees = {name: codec.encode(value, None, name) for name, value in storable(arguments).items()}
    return {name: codec.plain(tree, name) for name, tree in trees.items()}


def refuse_unsteady(tool: str, arguments: Mapping[str, Any], again: Mapping[str, Any]) -> None:
    """Its check and its approver would be shown other arguments than the tool gets."""
    if as_data(arguments) != as_data(again):
        raise Invalid(
            f"the tool {tool} is an effect, and its arguments have a default that is drawn anew"
            " each time: draw it inside the tool, or use current_call().key"
        )


def is_mcp_error(error: BaseException | None) -> bool:
    return any(cls.__name__.lower() == "mcperror" for cls in type(error).__mro__)


def is_malformed(error: BaseException | None) -> bool:
    """Of all errors of the MCP protocol, only these say that the tool has not run."""
    return is_mcp_error(error) and getattr(getattr(error, "error", None), "code", 0) in _MALFORMED
