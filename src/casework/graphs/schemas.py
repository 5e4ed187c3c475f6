"""Checks the JSON Schemas that a graph declares, and values against them."""

import json
from functools import lru_cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from casework.codec import fitting, matching
from casework.codec.decoding import without_secrets
from casework.graphs import trees, values

Schema = dict[str, Any]

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_NOTES = ("title", "description", "$comment")
_MAX_EXPANDED = 100_000
# Keywords whose schemas apply to the same value, so that a loop through them never ends.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")
_META = Draft202012Validator(
    Draft202012Validator.META_SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER
)


def fault(schema: Schema) -> tuple[str, str] | None:
    """A problem's code and message, if the schema cannot be used."""
    return _fault(json.dumps(schema))


@lru_cache(maxsize=256)
def _fault(text: str) -> tuple[str, str] | None:
    schema = json.loads(text)
    if error := best_match(islice(_META.iter_errors(schema), 1)):
        return "bad_schema", f"this is no JSON Schema{_at(error)}: {error.message:.200}"
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    parts = {id(part): part for part in matching.parts(schema)}
    targets = {}
    for part in parts.values():
        if part.get("$schema", _DIALECT).rstrip("#") != _DIALECT:
            return "bad_schema", f"$schema must be {_DIALECT}"
        if "$dynamicRef" in part or ("$id" in part and part is not schema):
            return (
                "bad_schema",
                "$dynamicRef and an inner $id are not supported: use $ref and $defs",
            )
        if (reference := part.get("$ref")) is None:
            continue
        if not reference.startswith("#"):
            return "remote_ref", f"{reference:.200} is not in this schema: a $ref starts with #"
        try:
            targets[reference] = target = resolver.lookup(reference).contents
        except (Unresolvable, ValueError, TypeError):
            target = None
        if not isinstance(target, bool) and id(target) not in parts:
            return "bad_schema", f"the $ref {reference:.200} leads to no schema"
    if _expands_too_far(parts, targets):
        return "bad_schema", "its references go round in a circle, or multiply without bound"
    problem = _fault_of_patterns(list(parts.values()))
    return ("bad_schema", problem) if problem else None


def _fault_of_patterns(parts: list[Schema]) -> str | None:
    for_names = [pattern for part in parts for pattern in part.get("patternProperties", ())]
    if for_names and any("unevaluatedProperties" in part for part in parts):  # which uses `re`
        return "unevaluatedProperties cannot go with patternProperties: use additionalProperties"
    for pattern in (*for_names, *(part["pattern"] for part in parts if "pattern" in part)):
        try:
            matching.searcher(pattern)
        except matching.TooHard as refusal:
            return f"the pattern {pattern:.200} cannot be used: {refusal}"
    return None


def _expands_too_far(parts: dict[int, Schema], targets: dict[str, Any]) -> bool:
    sizes: dict[int, int] = {}

    def size(schema: Any, depth: int) -> int:
        if not isinstance(schema, dict) or depth > 64:
            return _MAX_EXPANDED if depth > 64 else 1
        if id(schema) not in sizes:
            sizes[id(schema)] = _MAX_EXPANDED  # so that a cycle counts as too large
            same_value = {key: schema[key] for key in _IN_PLACE if key in schema}
            inner = [*DRAFT202012.subresources_of(same_value), targets.get(schema.get("$ref", ""))]
            sizes[id(schema)] = sum(size(part, depth + 1) for part in inner)
        return sizes[id(schema)]

    return any(size(part, 0) >= _MAX_EXPANDED for part in parts.values())


def without_notes(schema: Schema) -> Schema:
    bare: Schema = json.loads(json.dumps(schema))
    for part in matching.parts(bare):
        for note in _NOTES:
            part.pop(note, None)
    return bare


def misfit(schema: Schema | None, value: Any, *, partial: bool = False) -> str | None:
    """Why the value does not fit. One that is `partial` may yet lack what is required."""
    if not schema:
        return None
    data = fitting.as_numbers(values.as_json(value))
    try:
        error = matching.first_error(schema, data, ignoring="required" if partial else None)
    except matching.TooHard as refusal:
        return f"cannot be checked against its schema: {refusal}"
    if error is None:
        return None
    return f"does not fit its schema{_at(error)}: {error.message:.300}"


def misfit_of_tree(schema: Schema | None, tree: trees.Tree) -> str | None:
    """For a value on an edge, whose secrets the schema sees and the answer must not quote."""
    cause = schema and misfit(schema, trees.plain(tree))
    return without_secrets(cause, tree) if cause else None


def _at(error: Any) -> str:
    return f" at {error.json_path[1:].lstrip('.'):.200}" if error.absolute_path else ""


def clash(given: Any, wanted: Any) -> str | None:
    """Why no value fits both schemas, in simple cases. `None` does not mean that one does."""
    return _clash(given, wanted, "", set())


def _clash(given: Any, wanted: Any, path: str, seen: set[tuple[int, int]]) -> str | None:
    if not (isinstance(given, dict) and isinstance(wanted, dict)):
        return f"{path} is required and not allowed" if given is False or wanted is False else None
    if (id(given), id(wanted)) in seen:  # or each level would multiply the work
        return None
    seen.add((id(given), id(wanted)))
    subject = path or "the value"
    if not (types := _types(given) & _types(wanted)):
        return f"{subject} is {_named(given)}, and must be {_named(wanted)}"
    ours, theirs = _choices(given), _choices(wanted)
    if ours is not None and theirs is not None and ours.isdisjoint(theirs):
        return f"{subject} has no allowed value in common"
    if types == {"number"}:
        least = max(each.get("minimum", -float("inf")) for each in (given, wanted))
        most = min(each.get("maximum", float("inf")) for each in (given, wanted))
        return f"{subject} must be at least {least} and at most {most}" if least > most else None
    if types == {"object"}:
        for name in (*wanted.get("required", ()), *given.get("required", ())):
            inner = f"{subject}.{name:.100}"
            if found := _clash(_field(given, name), _field(wanted, name), inner, seen):
                return found
    return None


def _types(schema: Schema) -> set[str]:
    declared = schema.get("type", ["null", "boolean", "object", "array", "number", "string"])
    names = [declared] if isinstance(declared, str) else declared
    return {"number" if name == "integer" else name for name in names}


def _named(schema: Schema) -> str:
    return " or ".join(sorted(_types(schema)))


def _choices(schema: Schema) -> set[Any] | None:
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    return None if listed is None else set(map(matching.hashable, listed))


def _field(schema: Schema, name: str) -> Any:
    other = True if "patternProperties" in schema else schema.get("additionalProperties", True)
    return schema.get("properties", {}).get(name, other)
