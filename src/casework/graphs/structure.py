"""Holds a document to the format's JSON Schema, part by part, so that each fault has a place."""

import difflib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from casework.graphs.problems import Place
from casework.graphs.reading import Source
from casework.graphs.topology import KINDS, kind_of

FORMAT: dict[str, Any] = json.loads(
    Path(__file__).with_name("graph.schema.json").read_text(encoding="utf-8")
)
MAX_NODES: int = FORMAT["properties"]["nodes"]["maxProperties"]
MAX_EDGES: int = FORMAT["properties"]["edges"]["maxItems"]
MAX_PASSES: int = FORMAT["$defs"]["repeat"]["properties"]["repeat"]["properties"]["max"]["maximum"]


def _inlined(schema: Any) -> Any:
    """Following references would take most of the time."""
    if isinstance(schema, list):
        return [_inlined(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(FORMAT["$defs"][schema["$ref"].rpartition("/")[2]])
    return {key: _inlined(part) for key, part in schema.items()}


@cache
def _validator(part: str) -> Draft202012Validator:
    if part != "graph":
        return Draft202012Validator(_inlined(FORMAT["$defs"][part]))
    shallow = {"nodes": {"type": "object", "minProperties": 1}, "edges": {"type": "array"}}
    return Draft202012Validator(_inlined(FORMAT | {"properties": FORMAT["properties"] | shallow}))


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[:100], list(known), 1)
    return f": did you mean {close[0]}?" if close else ""


def check(source: Source, part: str, value: Any, place: Place) -> Any:
    """Reports the value's faults. Returns it without the keys that have any, or else `None`."""
    bad: set[str | int] = set()
    usable = True
    for error in _validator(part).iter_errors(value):
        inner = (*place, *error.absolute_path)
        if error.validator == "additionalProperties":
            known = _known(error)
            for key in [key for key in error.instance if key not in known]:
                source.report("unknown_key", (*inner, key), f"unknown key{suggestion(key, known)}")
                bad |= set() if error.absolute_path else {key}
            continue
        missing = error.validator in ("required", "dependentRequired", "oneOf")
        source.report("missing_key" if missing else "bad_value", inner, _message(error))
        if error.absolute_path:
            bad.add(error.absolute_path[0])
        else:
            usable = usable and part == "graph" and isinstance(value, dict)
    if not usable:
        return None
    return {key: item for key, item in value.items() if key not in bad} if bad else value


def _known(error: ValidationError) -> list[str]:
    return list(error.schema["properties"])  # type: ignore[index]


def _message(error: ValidationError) -> str:
    """Never quotes the value, which may be long."""
    rule: Any = error.validator_value
    schema: Any = error.schema
    match error.validator:
        case "required" | "dependentRequired":
            return error.message
        case "pattern" | "oneOf":
            return str(schema.get("description", "Must not be blank.")).rstrip(".").lower()
        case "type" if schema.get("title") == FORMAT["title"]:
            return "a graph is a mapping with a name and nodes"
        case "type":
            return f"must be of type {rule if isinstance(rule, str) else ' or '.join(rule)}"
        case "enum":
            return f"must be one of {', '.join(filter(None, rule))}"
        case "minItems" | "minProperties":
            return "must not be empty"
        case "anyOf":
            return (
                f"must be of type {' or '.join(each['type'] for each in rule)}, with no blank name"
            )
    return f"is past its limit: {error.validator} is {rule:,}"


def check_node(source: Source, id: str, spec: Any) -> dict[str, Any]:
    """The part of a node that is sound. A node that has lost its kind has nothing."""
    place = ("nodes", id)
    if check(source, "id", id, place) and id.endswith("\n"):  # which a pattern's $ lets pass
        source.report("bad_value", place, "an id must be on one line")
    kind = kind_of(spec) if isinstance(spec, dict) else None
    if kind is None:
        source.report("unknown_kind", place, f"a node needs one of the keys {', '.join(KINDS)}")
        return {}
    sound = check(source, kind, spec, place) or {}
    return sound if kind in sound else {}
