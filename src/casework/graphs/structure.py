"""Checks a document against the format's JSON Schema, one node or edge at a time."""

import difflib
import json
from collections.abc import Iterable
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from jsonschema_rs import Draft202012Validator, ValidationError

from casework.graphs.reading import Place, Source
from casework.graphs.topology import KINDS, kind_of

FORMAT: dict[str, Any] = json.loads(
    Path(__file__).with_name("graph.schema.json").read_text(encoding="utf-8")
)
MAX_NODES: int = FORMAT["properties"]["nodes"]["maxProperties"]
MAX_EDGES: int = FORMAT["properties"]["edges"]["maxItems"]
MAX_PASSES: int = FORMAT["$defs"]["repeat"]["properties"]["repeat"]["properties"]["max"]["maximum"]


def _inlined(schema: Any) -> Any:
    """Without references, so that an error's path in the schema can be followed key by key."""
    if isinstance(schema, list):
        return [_inlined(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(FORMAT["$defs"][schema["$ref"].rpartition("/")[2]])
    return {key: _inlined(part) for key, part in schema.items()}


@cache
def _schema(part: str) -> Any:
    if part != "graph":
        return _inlined(FORMAT["$defs"][part])
    shallow = {"nodes": {"type": "object", "minProperties": 1}, "edges": {"type": "array"}}
    return _inlined(FORMAT | {"properties": FORMAT["properties"] | shallow})


@cache
def _validator(part: str) -> Draft202012Validator:
    """The jsonschema package, which checks users' own schemas, is many times too slow for this."""
    return Draft202012Validator(_schema(part))


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[:100], list(known), 1)
    return f": did you mean {close[0]}?" if close else ""


def check(source: Source, part: str, value: Any, place: Place) -> Any:
    """Reports the value's faults. Returns it without the keys that have any, or else `None`."""
    if (validator := _validator(part)).is_valid(value):
        return value
    bad: set[str | int] = set()
    usable = True
    for error in validator.iter_errors(value):
        path, (*within, keyword) = error.instance_path, error.schema_path
        inner, schema = (*place, *path), reduce(getitem, within, _schema(part))
        if keyword == "additionalProperties":
            known = schema["properties"]
            for key in [key for key in reduce(getitem, path, value) if key not in known]:
                source.report("unknown_key", (*inner, key), f"unknown key{suggestion(key, known)}")
                bad |= set() if path else {key}
            continue
        missing = keyword in ("required", "dependentRequired", "oneOf")
        source.report("missing_key" if missing else "bad_value", inner, _message(error, schema))
        if path:
            bad.add(path[0])
        else:
            usable = usable and part == "graph" and isinstance(value, dict)
    if not usable:
        return None
    return {key: item for key, item in value.items() if key not in bad} if bad else value


def _message(error: ValidationError, schema: Any) -> str:
    """Never quotes the value, which may be long."""
    rule = schema[keyword := error.schema_path[-1]]
    match keyword:
        case "required":
            return error.message.replace('"', "'")
        case "dependentRequired":
            missing = error.kind.as_dict()["property"]
            instance: Any = error.instance
            given = (key for key in instance if missing in rule.get(key, ()))
            return f"{missing!r} is required with {' and '.join(given)}"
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
    return f"is past its limit: {keyword} is {rule:,}"


def check_node(source: Source, id: str, spec: Any) -> dict[str, Any]:
    """The node's valid keys. Empty if the key that gives its kind is missing or invalid."""
    place = ("nodes", id)
    check(source, "id", id, place)
    kind = kind_of(spec) if isinstance(spec, dict) else None
    if kind is None:
        source.report("unknown_kind", place, f"a node needs one of the keys {', '.join(KINDS)}")
        return {}
    sound = check(source, kind, spec, place) or {}
    return sound if kind in sound else {}
